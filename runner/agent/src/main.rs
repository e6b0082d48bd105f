//! Runs inside a graph image, and so assumes nothing of it: no shell, no libc, no writable root.
//!
//! One init container installs the agent into a shared volume; that copy then runs in the graph image, to hand a
//! file over or to start the SDK's processes. A failure goes to the container's termination log, from which the
//! operator puts it in the job's status.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::Path;
use std::process::ExitCode;

const USAGE: &str = "usage: weirline-agent install DIR | hand-over SRC DEST | serve SOCKET";
const MAX_GRAPH_BYTES: u64 = 1 << 20;

fn main() -> ExitCode {
    let args: Vec<OsString> = std::env::args_os().skip(1).collect();
    let result = match args.as_slice() {
        [command, dir] if command == "install" => install(Path::new(dir)),
        [command, source, dest] if command == "hand-over" => hand_over(Path::new(source), Path::new(dest)),
        [command, socket] if command == "serve" => weirline_keeper::serve(Path::new(socket))
            .map_err(|error| format!("cannot listen on {}: {error}", socket.display())),
        [command] if command == weirline_keeper::SUBCOMMAND => {
            weirline_keeper::keep().map_err(|error| error.to_string())
        }
        _ => Err(USAGE.into()),
    };
    let Err(message) = result else { return ExitCode::SUCCESS };
    eprintln!("{message}");
    // The kubelet makes this file. Outside a pod there is none, and none is made.
    if let Ok(mut log) = File::options().write(true).open("/dev/termination-log") {
        let _ = io::copy(&mut message.as_bytes(), &mut log);
    }
    ExitCode::FAILURE
}

fn install(dir: &Path) -> Result<(), String> {
    match std::env::current_exe().and_then(|agent| fs::copy(agent, dir.join("weirline-agent"))) {
        Ok(_) => Ok(()),
        Err(error) => Err(format!("cannot install the agent in {}: {error}", dir.display())),
    }
}

fn hand_over(source: &Path, dest: &Path) -> Result<(), String> {
    let graph = read_graph(source).map_err(|error| {
        let problem = match error.kind() {
            ErrorKind::NotFound => {
                "is not in the graph image; correct the path, or copy the file into the image".into()
            }
            ErrorKind::PermissionDenied => {
                "is not readable by the pod's non-root user; in the image, let everyone read it and its folders".into()
            }
            ErrorKind::InvalidInput => "is not a regular file; name the pipeline's YAML file".into(),
            ErrorKind::FileTooLarge => "is larger than 1 MiB; move its data into files that the pipeline reads".into(),
            _ => format!("cannot be read: {error}"),
        };
        format!("graph.yamlFile {} {problem}", source.display())
    })?;
    fs::write(dest, graph).map_err(|error| format!("cannot write the graph to {}: {error}", dest.display()))
}

fn read_graph(path: &Path) -> io::Result<Vec<u8>> {
    // Opening a pipe would wait for ever.
    if !fs::metadata(path)?.is_file() {
        return Err(ErrorKind::InvalidInput.into());
    }
    let mut graph = Vec::new();
    let size = File::open(path)?.take(MAX_GRAPH_BYTES + 1).read_to_end(&mut graph)?;
    if size as u64 > MAX_GRAPH_BYTES { Err(ErrorKind::FileTooLarge.into()) } else { Ok(graph) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_of_one_mebibyte_is_handed_over_unchanged() {
        let dir = tempfile::tempdir().unwrap();
        let (source, dest) = (dir.path().join("in"), dir.path().join("out"));
        let graph: Vec<u8> = (0..=255).cycle().take(1_048_576).collect();
        fs::write(&source, &graph).unwrap();
        hand_over(&source, &dest).unwrap();
        assert!(fs::read(dest).unwrap() == graph);
    }

    #[test]
    fn a_refusal_names_the_path_and_the_cause_and_hands_nothing_over() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("big"), vec![b' '; 1_048_577]).unwrap();
        fs::create_dir(dir.path().join("folder")).unwrap();
        let dest = dir.path().join("out");
        for (name, cause) in [("big", "larger than 1 MiB"), ("folder", "not a regular file"), ("gone", "not in the")] {
            let message = hand_over(&dir.path().join(name), &dest).unwrap_err();
            assert!(message.contains(&format!("/{name} is {cause}")), "{message}");
            assert!(!dest.exists());
        }
    }

    #[test]
    fn installing_again_after_a_restart_leaves_an_executable_copy() {
        use std::os::unix::fs::PermissionsExt;
        let dir = tempfile::tempdir().unwrap();
        install(dir.path()).unwrap();
        install(dir.path()).unwrap();
        let copy = fs::metadata(dir.path().join("weirline-agent")).unwrap();
        assert_eq!(copy.len(), fs::metadata(std::env::current_exe().unwrap()).unwrap().len());
        assert_ne!(copy.permissions().mode() & 0o100, 0);
    }
}
