use std::sync::Arc;

use weirline_proto::urns::resource::*;

use super::*;
use crate::{EnvironmentKind, Need, needs};

/// `Light` and `Heavy` fuse, and `Later` is a stage of its own. Only `Heavy` has the hints.
fn hinted(hints: &[(&str, &str)]) -> Builder {
    let mut p = Builder::new();
    p.environment("with hints", "python").resource_hints =
        hints.iter().map(|&(urn, value)| (urn.to_owned(), value.into())).collect();
    p.map("Light", "start:bytes", "l:varint");
    p.map("Heavy", "l:varint", "h:varint").environment_id = "with hints".to_owned();
    p.runner("Spread", transform::RESHUFFLE, &["h:varint"], "s:varint");
    p.map("Later", "s:varint", "out:varint");
    p
}

#[test]
fn hints_become_the_needs_of_the_steps_that_have_them() {
    let p = hinted(&[(ACCELERATOR, "type:nvidia-l4;count:1"), (CPU_COUNT, "4"), (MIN_RAM_BYTES, "8000000000")]);
    let expected =
        [Need::Accelerator("type:nvidia-l4;count:1".to_owned()), Need::Cpus(4), Need::MemoryBytes(8_000_000_000)];
    assert_eq!(needs(&p.pipeline()).unwrap(), expected.map(|need| ("Heavy".to_owned(), need)));
}

#[test]
fn hints_split_no_environment_and_a_stage_takes_the_least_limit_of_bundles() {
    let mut p = hinted(&[(MAX_ACTIVE_BUNDLES, "2")]);
    let graph = p.graph();
    let (fused, later) = (stage(&graph, "Light"), stage(&graph, "Later"));
    assert!(Arc::ptr_eq(&fused.environment, &later.environment));
    assert_eq!((fused.max_active_bundles, later.max_active_bundles), (Some(2), None));
    p.environment("sdk", "python").resource_hints.insert(MAX_ACTIVE_BUNDLES.to_owned(), "5".into());
    assert_eq!(stage(&p.graph(), "Light").max_active_bundles, Some(2));
}

#[test]
fn an_unknown_or_senseless_hint_is_refused_by_name() {
    for (urn, value) in [("example:quantum", "1"), (CPU_COUNT, "many"), (MAX_ACTIVE_BUNDLES, "0")] {
        let p = hinted(&[(urn, value)]);
        assert!(p.refusal().starts_with(&format!("step Heavy: the resource hint `{urn}`")), "{}", p.refusal());
        assert_eq!(needs(&p.pipeline()).unwrap_err().to_string(), p.refusal());
    }
}

#[test]
fn an_environment_that_cannot_run_is_refused_only_if_it_is_used() {
    let mut p = hinted(&[]);
    p.environment("unused", "").urn = "beam:env:embedded_python:v1".to_owned();
    p.graph();
    p.map("Embedded", "start:bytes", "e:varint").environment_id = "unused".to_owned();
    assert!(p.refusal().starts_with("step Embedded: the environment `beam:env:embedded_python:v1`"));
}

#[test]
fn of_several_environments_a_pool_is_preferred_and_then_a_process() {
    let one = |urn: &str, payload| Environment { urn: urn.to_owned(), payload, ..Default::default() };
    let endpoint = Some(ApiServiceDescriptor { url: "localhost:50000".to_owned(), authentication: None });
    let all = [
        one(urns::environment::DOCKER, DockerPayload { container_image: "python".to_owned() }.encode_to_vec()),
        one(
            urns::environment::PROCESS,
            ProcessPayload { command: "boot".to_owned(), ..Default::default() }.encode_to_vec(),
        ),
        one(urns::environment::EXTERNAL, ExternalPayload { endpoint, ..Default::default() }.encode_to_vec()),
    ];
    let expected = [
        EnvironmentKind::Image(Some("python".to_owned())),
        EnvironmentKind::Process { command: "boot".to_owned(), variables: [].into() },
        EnvironmentKind::External { endpoint: "localhost:50000".to_owned(), parameters: [].into() },
    ];
    for (last, expected) in expected.iter().enumerate() {
        let mut p = hinted(&[]);
        let payload = AnyOfEnvironmentPayload { environments: all[..=last].to_vec() }.encode_to_vec();
        *p.environment("sdk", "") = one(urns::environment::ANY_OF, payload);
        assert_eq!(&stage(&p.graph(), "Later").environment.kind, expected);
    }
}
