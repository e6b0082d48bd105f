use prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=beam.binpb");
    let descriptors = prost_types::FileDescriptorSet::decode(&include_bytes!("beam.binpb")[..])?;
    // Ordered maps, because every worker must derive the same graph from a pipeline.
    Ok(tonic_prost_build::configure().btree_map(".").include_file("beam.rs").compile_fds(descriptors)?)
}
