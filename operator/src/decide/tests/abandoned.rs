use super::*;
use crate::fixtures::UID;

/// The store that would be cleaned, and whether the Job has an owner.
fn cleaned(before: &World, after: Option<&World>) -> Option<(String, bool)> {
    let job = clean_up(&after.unwrap_or(before).job, &before.status, after.map(|w| &w.status), &before.settings)?;
    let args = job.spec?.template.spec?.containers[0].args.clone()?;
    Some((args[1].clone(), job.metadata.owner_references.is_some()))
}

fn running_on_s3(mode: &str) -> World {
    let mut world = World::new(json!({"mode": mode, "storage": {"url": "s3://b"}}));
    world.settle();
    assert_eq!(cleaned(&world, None), None, "no worker has run");
    world.worker(0, json!({"state": {"running": {}}}));
    world.settle();
    world
}

#[test]
fn a_deleted_batch_run_is_cleaned_up_and_a_stream_never() {
    assert_eq!(cleaned(&running_on_s3("Batch"), None), Some((format!("s3://b/team/clicks/{UID}/1"), false)));
    assert_eq!(cleaned(&running_on_s3("Streaming"), None), None);
    assert_eq!(cleaned(&World::running(), None), None, "its claim is deleted");
}

#[test]
fn a_run_is_cleaned_up_when_it_is_replaced_or_keeps_crashing_and_not_when_it_goes_on_or_ends() {
    let after = |change: fn(&mut World)| {
        let mut world = World::running();
        change(&mut world);
        world.settle();
        cleaned(&World::running(), Some(&world))
    };
    let first = Some(("file:///job/.weirline/1".to_owned(), true));
    assert_eq!(after(|world| world.edit(json!({"graph": {"yaml": "other"}}))), first);
    assert_eq!(after(|world| (1..=4).for_each(|nth| world.crash(&[0], nth))), first);
    assert_eq!(after(|world| world.edit(json!({"checkpointInterval": "1s"}))), None);
    assert_eq!(after(|world| world.crash(&[0], 1)), None);
    assert_eq!(after(|world| world.end(step_failed())), None);
}
