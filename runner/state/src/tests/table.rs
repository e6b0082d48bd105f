use std::collections::BTreeMap;

use bytes::Bytes;
use fastrand::Rng;
use futures::{FutureExt, TryStreamExt};
use object_store::local::LocalFileSystem;
use object_store::throttle::{ThrottleConfig, ThrottledStore};
use tokio::time::{Instant, sleep};

use super::*;

const STAGES: [&str; 2] = ["Sum", "Join"];
const KEYS: usize = 600;

type Model = BTreeMap<Vec<u8>, Bytes>;

async fn change(rng: &mut Rng, states: &mut [KeyedState], model: &mut Model) {
    for _ in 0..rng.usize(..200) {
        let key = key(rng.usize(..KEYS));
        let table = owner(states, &key).table();
        if rng.u8(..3) == 0 {
            model.remove(&key);
            table.delete(key);
        } else {
            let value = Bytes::from(vec![rng.u8(..); rng.usize(..300)]);
            model.insert(key.clone(), value.clone());
            table.put(key, value);
        }
        table.make_room().await.unwrap();
    }
}

async fn check_scan(states: &mut [KeyedState], model: &Model, range: Range<Vec<u8>>, bytes: usize) {
    let mut taken = 0;
    let fits = |(key, value): &(&Vec<u8>, &Bytes)| {
        let before = taken;
        taken += key.len() + value.len();
        before < bytes
    };
    let expected = model.range(range.start.clone()..).take_while(|(key, _)| **key < range.end).take_while(fits);
    let expected: Vec<_> = expected.map(|(key, value)| (Bytes::from(key.clone()), value.clone())).collect();
    assert_eq!(owner(states, &range.start).table().scan(range, bytes).await.unwrap(), expected);
}

async fn check_some(rng: &mut Rng, states: &mut [KeyedState], model: &Model) {
    let group = rng.usize(..12);
    let keys: Vec<_> = (0..8).map(|_| key(rng.usize(..KEYS / 12) * 12 + group)).collect();
    let expected: Vec<_> = keys.iter().map(|key| model.get(key).cloned()).collect();
    assert_eq!(owner(states, &keys[0]).table().get(&keys).await.unwrap(), expected);
    check_scan(states, model, keys[0].clone()..keys[1].clone(), rng.usize(1..2000)).await;
}

async fn check_all(states: &mut [KeyedState], model: &Model) {
    for key in (0..12).map(key) {
        let next = KeyGroup::from_be_bytes([key[0], key[1]]) + 1;
        check_scan(states, model, key[..2].to_vec()..next.to_be_bytes().to_vec(), usize::MAX).await;
    }
}

async fn follow_the_model(store: &JobStore, seed: u64, worker_counts: &[usize]) {
    let (mut rng, mut committed) = (Rng::with_seed(seed), [Model::new(), Model::new()]);
    for &workers in worker_counts {
        let mut attempt = Attempt::start(store, workers).await;
        let (mut stages, mut models) = (STAGES.map(|name| attempt.stage(name)), committed.clone());
        for (states, model) in stages.iter_mut().zip(&models) {
            check_all(states, model).await;
        }
        for _ in 0..rng.usize(..9) {
            let (mut taken, at_barrier) = (Vec::new(), models.clone());
            for ((name, states), model) in STAGES.into_iter().zip(&mut stages).zip(&mut models) {
                taken.extend(snapshots(name, states).await);
                // These writes are of the next epoch, and are passed on before the checkpoint begins.
                for _ in 0..rng.usize(..40) {
                    let key = key(rng.usize(..KEYS));
                    model.remove(&key);
                    owner(states, &key).table().delete(key);
                }
                let (key, large) = (key(rng.usize(..KEYS)), Bytes::from(vec![7; SMALL.overlay_bytes]));
                model.insert(key.clone(), large.clone());
                let table = owner(states, &key).table();
                table.put(key, large);
                table.make_room().await.unwrap();
                check_some(&mut rng, states, model).await;
            }
            attempt.commit(taken).await.unwrap();
            committed = at_barrier;
            for (states, model) in stages.iter_mut().zip(&mut models) {
                change(&mut rng, states, model).await;
                check_some(&mut rng, states, model).await;
            }
        }
    }
}

async fn end(store: &JobStore) {
    let mut ledger = Ledger::claim(store.clone(), 0).await.unwrap();
    ledger.commit(Job { checkpoint: Checkpoint::default(), ..ledger.job().clone() }).await.unwrap();
    ledger.clean_up(u64::MAX).await.unwrap();
}

#[tokio::test]
async fn a_table_is_a_map_through_checkpoints_crashes_rescales_and_clean_up() {
    follow_the_model(&memory(), 1, &[2, 3, 1, 5, 2, 2, 4, 3, 1, 1]).await;
}

#[tokio::test]
async fn a_table_works_in_a_local_folder() {
    let folder = tempfile::tempdir().unwrap();
    let store = JobStore::new(Arc::new(LocalFileSystem::new_with_prefix(&folder).unwrap()), "job".into());
    follow_the_model(&store, 2, &[1, 2, 1]).await;
}

#[tokio::test]
async fn the_end_of_a_job_leaves_no_state_and_no_unfinished_upload() {
    let folder = tempfile::tempdir().unwrap();
    let store = JobStore::new(Arc::new(LocalFileSystem::new_with_prefix(&folder).unwrap()), Default::default());
    let store = store.in_folder(Some(folder.path().into()));
    for workers in [2, 1] {
        let mut attempt = Attempt::start(&store, workers).await;
        let mut states = attempt.stage("Sum");
        put(&mut states, 0..24, b"value");
        attempt.checkpoint("Sum", &mut states).await.unwrap();
    }
    std::fs::create_dir(folder.path().join("runs")).unwrap();
    let run = crate::run_file::RunName { attempt: 1, epoch: 0 }.fresh();
    for unfinished in [format!("runs/{run}#1"), "tables/1-A.sst#1".into()] {
        std::fs::write(folder.path().join(unfinished), "").unwrap();
    }

    end(&store).await;
    for name in ["runs", TABLES] {
        assert_eq!(std::fs::read_dir(folder.path().join(name)).unwrap().count(), 0, "{name}");
    }
}

#[tokio::test]
async fn overwrites_do_not_pile_up_in_the_store() {
    let store = memory();
    let mut attempt = Attempt::start(&store, 1).await;
    let mut states = attempt.stage("Sum");
    let (rounds, bytes_of_round) = (60, 24 * 500);
    for round in 0..rounds {
        put(&mut states, 0..24, &[round; 500]);
        attempt.checkpoint("Sum", &mut states).await.unwrap();
    }
    let stored = async || {
        let files: Vec<_> = store.objects.list(Some(&store.path(TABLES))).try_collect().await.unwrap();
        files.iter().map(|file| file.size).sum::<u64>()
    };
    let deadline = Instant::now() + Duration::from_secs(120);
    while stored().await > 15 * bytes_of_round {
        assert!(Instant::now() < deadline, "{} bytes are stored", stored().await);
        sleep(SMALL.poll).await;
        put(&mut states, 0..1, &[rounds - 1; 500]);
        attempt.checkpoint("Sum", &mut states).await.unwrap();
    }

    let model = (0..24).map(|number| (key(number), vec![rounds - 1; 500].into())).collect();
    check_all(&mut Attempt::start(&store, 3).await.stage("Sum"), &model).await;
}

#[tokio::test]
async fn a_stale_attempt_that_goes_on_does_not_disturb_its_successor() {
    let store = memory();
    let mut stale = Attempt::start(&store, 1).await;
    let mut states = stale.stage("Sum");
    put(&mut states, 0..24, b"committed");
    stale.checkpoint("Sum", &mut states).await.unwrap();

    let mut successor = Attempt::start(&store, 2).await;
    for _ in 0..12 {
        put(&mut states, 0..24, b"stale");
        assert!(stale.checkpoint("Sum", &mut states).await.unwrap_err().message.contains("taken over"));
    }
    stale.ledger.clean_up(u64::MAX).await.unwrap();
    let mut states = successor.stage("Sum");
    successor.checkpoint("Sum", &mut states).await.unwrap();
    check_all(&mut states, &(0..24).map(|number| (key(number), "committed".into())).collect()).await;
}

#[tokio::test]
async fn only_an_epoch_with_writes_stores_anything() {
    let store = memory();
    let mut attempt = Attempt::start(&store, 1).await;
    let mut states = attempt.stage("Sum");
    assert_eq!(states[0].table().get(&[key(0)]).now_or_never(), Some(Ok(vec![None])));
    attempt.checkpoint("Sum", &mut states).await.unwrap();
    assert_eq!(table_files(&store).await, [""; 0]);

    put(&mut states, 0..1, b"value");
    attempt.checkpoint("Sum", &mut states).await.unwrap();
    let (files, checkpoint) = (table_files(&store).await, attempt.ledger.job().checkpoint.clone());
    attempt.checkpoint("Sum", &mut states).await.unwrap();
    assert_eq!((table_files(&store).await, &attempt.ledger.job().checkpoint), (files, &checkpoint));
}

#[tokio::test]
async fn a_renamed_stage_keeps_its_rows_and_a_new_one_of_the_old_name_has_none() {
    let store = memory();
    let mut attempt = Attempt::start(&store, 1).await;
    let mut states = attempt.stage("Old");
    put(&mut states, 0..1, b"value");
    attempt.checkpoint("New", &mut states).await.unwrap();

    let attempt = Attempt::start(&store, 1).await;
    let mut old = attempt.stage("Old");
    put(&mut old, 12..13, b"other");
    snapshots("Old", &mut old).await;
    check_all(&mut old, &[(key(12), "other".into())].into()).await;
    check_all(&mut attempt.stage("New"), &[(key(0), "value".into())].into()).await;
}

#[tokio::test]
async fn a_snapshot_does_not_wait_for_the_store_but_its_checkpoint_does() {
    let stuck = ThrottleConfig { wait_put_per_call: Duration::from_secs(1 << 20), ..Default::default() };
    let store = JobStore::new(Arc::new(ThrottledStore::new(InMemory::new(), stuck)), "job".into());
    for has_table in [false, true] {
        let worker = WorkerState::restore(store.clone(), 1, 0..1, &Checkpoint::default()).unwrap();
        let mut state = worker.stage("Sum", 0..1, &Snapshot::default());
        match has_table {
            true => state.table().put(key(0), "value".into()),
            false => state.append(damage::one_row()).await.unwrap(),
        }
        state.snapshot().now_or_never().unwrap().unwrap();
        assert!(tokio::time::timeout(SMALL.poll * 10, worker.checkpoint()).await.is_err());
    }
}
