use std::time::Duration;

use super::write::stage_line;
use super::*;

#[tokio::test]
async fn a_release_can_be_repeated_and_a_sweep_takes_only_what_dead_attempts_left_to_its_owners() {
    let folder = Folder::new();
    let spec = folder.sink(Format::Text);
    let stage =
        async |attempt, serial, owner| stage_line(&spec, "job", &rolled_name(attempt, serial, owner), None).await;
    let (committed, dead, of_another, current) =
        ([stage(1, 1, 0).await], [stage(1, 2, 0).await], stage(1, 1, 512).await, stage(2, 1, 0).await);
    let staging = folder.path(&folder.names()[0]);
    std::fs::write(format!("{staging}/1.000003.0.00000#1"), "an upload that was cut short").unwrap();

    release(&spec, "job", &committed, false).await.unwrap();
    release(&spec, "job", &committed, false).await.unwrap();
    sweep(&spec, "job", 2, 0..512).await.unwrap();
    assert_has(&release(&spec, "job", &dead, false).await.unwrap_err().message, &["is gone"]);
    release(&spec, "job", &[of_another, current], false).await.unwrap();

    assert_eq!(std::fs::read_dir(staging).unwrap().count(), 0);
    let published = released(&spec, "job").await.unwrap();
    let texts: Vec<_> = published.iter().map(|url| std::fs::read_to_string(url).unwrap()).collect();
    assert_eq!(texts, ["1.000001.0\n", "1.000001.512\n", "2.000001.0\n"]);
    assert!(released(&spec, "another job").await.unwrap().is_empty());

    std::fs::remove_file(&published[0]).unwrap();
    release(&spec, "job", &committed, true).await.unwrap();
    assert_eq!(released(&spec, "job").await.unwrap(), published[1..]);
}

#[tokio::test]
async fn a_local_file_is_found_only_once_it_has_stopped_growing() {
    let folder = Folder::new();
    let mut watcher = Watcher::new(&folder.path("*"), Duration::from_secs(1));
    std::fs::write(folder.path("empty"), "").unwrap();
    let mut sizes = Vec::new();
    for text in [Some("half"), Some("half a line\n"), None] {
        text.into_iter().for_each(|text| std::fs::write(folder.path("log"), text).unwrap());
        watcher.wait().await;
        sizes.push(watcher.look().await.unwrap().iter().map(|file| file.size).collect::<Vec<_>>());
    }
    assert_eq!(sizes, [vec![], vec![], vec![12]]);
}
