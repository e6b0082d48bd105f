use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use futures::TryStreamExt;
use object_store::ObjectStoreExt;
use object_store::local::LocalFileSystem;
use weirline_model::Batch;

use super::*;

pub fn one_row() -> Batch {
    let rows = RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from(vec![7])) as ArrayRef)]).unwrap();
    Batch { key_groups: Some(vec![0].into()), ..Batch::new(rows) }
}

#[derive(Clone, Copy, Debug)]
enum Harm {
    Remove,
    Halve,
    FlipEarly,
    FlipLate,
}

async fn harm(store: &JobStore, name: &str, harm: Harm) {
    let mut bytes = store.read(name).await.unwrap().unwrap().to_vec();
    let length = bytes.len();
    match harm {
        Harm::Remove => return store.objects.delete(&store.path(name)).await.unwrap(),
        Harm::Halve => bytes.truncate(length / 2),
        Harm::FlipEarly => bytes[30] ^= 1,
        Harm::FlipLate => bytes[length - 20] ^= 1,
    }
    store.objects.put(&store.path(name), bytes.into()).await.unwrap();
}

async fn stored_job(store: &JobStore) {
    let mut attempt = Attempt::start(store, 1).await;
    let mut states = attempt.stage("Sum");
    put(&mut states, 0..1, &[1; 100]);
    states[0].append(one_row()).await.unwrap();
    attempt.checkpoint("Sum", &mut states).await.unwrap();
}

async fn read_everything(store: &JobStore) -> Result<(), StageError> {
    let mut states = Attempt::start(store, 1).await.stage("Sum");
    assert_eq!(states[0].table().get(&[key(0)]).await?, [Some(vec![1; 100].into())]);
    states[0].take_bags(usize::MAX).await?.try_collect::<Vec<_>>().await.map(drop)
}

#[tokio::test]
async fn damage_to_any_file_of_a_checkpoint_is_a_permanent_error_that_names_it() {
    for (folder, suffix) in [("runs", ""), (TABLES, ".manifest"), (TABLES, ".sst")] {
        for how in [Harm::Remove, Harm::Halve, Harm::FlipEarly, Harm::FlipLate] {
            // The end of an SST repeats what SlateDB's manifest says of it, and is not read.
            if matches!((suffix, how), (".sst", Harm::FlipLate)) {
                continue;
            }
            let store = memory();
            stored_job(&store).await;
            let file = store.list(folder).await.unwrap().into_iter().find(|file| file.ends_with(suffix)).unwrap();
            harm(&store, &format!("{folder}/{file}"), how).await;
            let StageError { message, transient, .. } = read_everything(&store).await.unwrap_err();
            assert!(!transient && message.contains("damaged") && message.contains(&file), "{how:?}: {message}");
        }
    }
}

#[tokio::test]
async fn damage_that_only_a_compaction_meets_is_reported() {
    let store = memory();
    stored_job(&store).await;
    let file = table_files(&store).await.into_iter().find(|file| file.ends_with(".sst")).unwrap();
    harm(&store, &format!("{TABLES}/{file}"), Harm::FlipEarly).await;

    let mut attempt = Attempt::start(&store, 1).await;
    let mut states = attempt.stage("Sum");
    let write_until_it_fails = async {
        loop {
            put(&mut states, 0..1, b"value");
            if let Err(error) = attempt.checkpoint("Sum", &mut states).await {
                return error;
            }
        }
    };
    let error = tokio::time::timeout(Duration::from_secs(120), write_until_it_fails).await.unwrap();
    assert!(!error.transient && error.message.contains(&file), "{error}");
}

#[tokio::test]
async fn a_changed_digit_in_a_manifest_is_damage() {
    let store = memory();
    stored_job(&store).await;
    let name = format!("manifests/{}", store.list("manifests").await.unwrap()[0]);
    let text = String::from_utf8(store.read(&name).await.unwrap().unwrap().into()).unwrap();
    store.objects.put(&store.path(&name), text.replace(r#""starts":0"#, r#""starts":1"#).into()).await.unwrap();
    assert!(Ledger::peek(&store).await.unwrap_err().to_string().contains("does not match its checksum"));
}

#[tokio::test]
async fn a_store_that_takes_no_writes_is_a_transient_error() {
    let folder = tempfile::tempdir().unwrap();
    let store = JobStore::new(Arc::new(LocalFileSystem::new_with_prefix(&folder).unwrap()), Default::default());
    let mut attempt = Attempt::start(&store, 1).await;
    std::fs::write(folder.path().join(TABLES), "a file where the folder should be").unwrap();
    let mut states = attempt.stage("Sum");
    put(&mut states, 0..1, b"value");
    let checkpoint = tokio::time::timeout(Duration::from_secs(120), attempt.checkpoint("Sum", &mut states));
    let error = checkpoint.await.unwrap().unwrap_err();
    assert!(error.transient, "{error}");
}
