//! The command line and variables of each task. No shell ever sees them.

use std::ffi::OsString;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use crate::{Invocation, Language, OPTIONS_FILE, Python, STAGED_FOLDER, Sdk, Task, Worker};

const BOOT: &str = "/opt/apache/beam/boot";
/// In the working directory.
const WRITTEN_BY_BOOT: [&str; 2] = ["pipeline_options.json", "pathing.jar"];
const SHIM: &str = include_str!("../python/sitecustomize.py");
const INSTALLER: &str = include_str!("../python/install.py");
const PYTHON_HARNESS: &str = include_str!("../python/harness.py");
/// `install.py` makes it only if there is something to install.
const VIRTUAL_ENVIRONMENT: &str = "venv";

/// `None` if there is nothing to do.
pub fn command(task: &Task) -> io::Result<Option<Command>> {
    let has_boot = Path::new(BOOT).is_file();
    Ok(Some(match task {
        Task::Program { invocation, endpoint, folder } => program(invocation, endpoint, folder)?,
        Task::Install(Sdk { language: Language::Python(python), folder }) if !has_boot => {
            let mut command = Command::new(&python.executable);
            command.args(["-c", INSTALLER]).args([folder.join(STAGED_FOLDER), folder.join(VIRTUAL_ENVIRONMENT)]);
            command
        }
        Task::Install(_) => return Ok(None),
        Task::Harness { sdk, worker, .. } if has_boot => {
            let mut command = boot(BOOT, worker, &sdk.folder)?;
            if fs::File::options().create(true).append(true).open(WRITTEN_BY_BOOT[0]).is_err() {
                let directory = sdk.folder.join(format!("directory-{}", worker.id));
                command.current_dir(mirror(&env::current_dir()?, directory)?);
            }
            if let Language::Python(python) = &sdk.language {
                // Where the image is read-only, pip falls back to the user's folder.
                command.env("PYTHONUSERBASE", sdk.folder.join("user")).env("PYTHONPATH", join(&python.path)?);
            }
            command
        }
        Task::Harness { sdk, worker, peers } => {
            let mut command = match &sdk.language {
                Language::Python(python) => python_harness(python, &sdk.folder)?,
                Language::Java { command, staged } => java_harness(command, staged, &sdk.folder, *peers)?,
            };
            let descriptor = format!("url: \"{}\"", worker.endpoint);
            command.envs([("WORKER_ID", &worker.id), ("HARNESS_ID", &worker.id)]);
            command.env("CONTROL_API_SERVICE_DESCRIPTOR", &descriptor);
            command.env("LOGGING_API_SERVICE_DESCRIPTOR", &descriptor);
            command.env("PIPELINE_OPTIONS_FILE", sdk.folder.join(OPTIONS_FILE));
            command.env("SEMI_PERSISTENT_DIRECTORY", &sdk.folder);
            command
        }
        Task::Boot { command, variables, worker, folder } => {
            let mut command = boot(command, worker, folder)?;
            command.envs(variables);
            command
        }
    }))
}

fn program(invocation: &Invocation, endpoint: &str, folder: &Path) -> io::Result<Command> {
    let (words, mut flags) = command_or_template(&invocation.command, variable)?;
    flags.extend(invocation.args.iter().cloned());
    flags.extend(invocation.parameters.iter().map(|(name, value)| format!("--{name}={value}")));
    let mut command = Command::new(&words[0]);
    command.env("WEIRLINE_JOB_ENDPOINT", endpoint);
    if is_java(&words[0]) {
        // Java refuses an option that is given twice.
        let is_replaced = |word: &&String| match word.split('=').next() {
            Some("--streaming") => invocation.streaming,
            name => matches!(name, Some("--runner" | "--jobEndpoint")),
        };
        command.args(words[1..].iter().chain(&flags).filter(|word| !is_replaced(word)));
        command.args(["--runner=PortableRunner", &format!("--jobEndpoint={endpoint}")]);
        command.args(invocation.streaming.then_some("--streaming=true"));
    } else {
        let shim = folder.join("shim");
        fs::create_dir_all(&shim)?;
        fs::write(shim.join("sitecustomize.py"), SHIM)?;
        let path = variable("PYTHONPATH").map_or_else(Vec::new, |path| env::split_paths(&path).collect());
        command.args(&words[1..]).args(&flags).env("PYTHONPATH", join([shim].iter().chain(&path))?);
        // Not among its arguments, since the program may refuse those that it does not know.
        flags.extend(invocation.streaming.then(|| "--streaming".into()));
        command.env("WEIRLINE_FLAGS", serde_json::to_string(&flags)?).env("PYTHONUNBUFFERED", "1");
    }
    Ok(command)
}

/// The words of the command, of which there is at least one, and the flags that a Flex Template adds.
fn command_or_template(
    command: &[String],
    variable: impl Fn(&str) -> Option<String>,
) -> io::Result<(Vec<String>, Vec<String>)> {
    let flex = |name: &str| variable(&format!("FLEX_TEMPLATE_{name}"));
    let options = |name| flex(name).unwrap_or_default().split_whitespace().map(String::from).collect::<Vec<_>>();
    if !command.is_empty() {
        Ok((command.to_vec(), Vec::new()))
    } else if let Some(file) = flex("PYTHON_PY_FILE") {
        let mut flags = Vec::new();
        flags.extend(flex("PYTHON_REQUIREMENTS_FILE").map(|file| format!("--requirements_file={file}")));
        flags.extend(flex("PYTHON_SETUP_FILE").map(|file| format!("--setup_file={file}")));
        let packages = flex("PYTHON_EXTRA_PACKAGES").unwrap_or_default();
        let packages = packages.split(',').map(str::trim).filter(|package| !package.is_empty());
        flags.extend(packages.map(|package| format!("--extra_package={package}")));
        let has_python =
            env::split_paths(&variable("PATH").unwrap_or_default()).any(|dir| dir.join("python").is_file());
        let python = if has_python { "python" } else { "python3" };
        Ok(([vec![python.into()], options("PYTHON_PY_OPTIONS"), vec![file]].concat(), flags))
    } else if let Some(class) = flex("JAVA_MAIN_CLASS") {
        let classpath = flex("JAVA_CLASSPATH").map_or_else(Vec::new, |classpath| vec!["-cp".into(), classpath]);
        Ok(([vec!["java".into()], options("JAVA_OPTIONS"), classpath, vec![class]].concat(), Vec::new()))
    } else {
        Err(io::Error::other(
            "spec.graph has no command, and neither FLEX_TEMPLATE_PYTHON_PY_FILE nor FLEX_TEMPLATE_JAVA_MAIN_CLASS is \
             set. Give spec.graph.command",
        ))
    }
}

fn boot(program: &str, worker: &Worker, folder: &Path) -> io::Result<Command> {
    // Each fetches the artifacts for itself.
    let folder = folder.join(format!("boot-{}", std::process::id()));
    fs::create_dir_all(&folder)?;
    let mut command = Command::new(program);
    command.arg(format!("--id={}", worker.id));
    let services = ["provision", "control", "logging", "artifact"];
    command.args(services.map(|service| format!("--{service}_endpoint={}", worker.endpoint)));
    command.arg(format!("--semi_persist_dir={}", folder.display()));
    Ok(command)
}

/// A stand-in for a read-only working directory, in which `boot` can write its own files and nothing else. Output to
/// a relative path must still fail, or it would be lost with the pod.
fn mirror(original: &Path, directory: PathBuf) -> io::Result<PathBuf> {
    fs::create_dir_all(&directory)?;
    for entry in fs::read_dir(original)? {
        let name = entry?.file_name();
        if !WRITTEN_BY_BOOT.iter().any(|own| name == *own) {
            symlink(original.join(&name), directory.join(&name))?;
        }
    }
    for name in WRITTEN_BY_BOOT {
        fs::write(directory.join(name), "")?;
    }
    fs::set_permissions(&directory, fs::Permissions::from_mode(0o555))?;
    Ok(directory)
}

fn python_harness(python: &Python, folder: &Path) -> io::Result<Command> {
    let installed = folder.join(VIRTUAL_ENVIRONMENT).join("bin/python");
    let mut command = Command::new(if installed.is_file() { &installed } else { Path::new(&python.executable) });
    command.args(["-c", PYTHON_HARNESS]);
    command.env("PYTHONPATH", join(&python.path)?).env("PYTHONUNBUFFERED", "1");
    Ok(command)
}

fn java_harness(program: &[String], staged: &[String], folder: &Path, peers: usize) -> io::Result<Command> {
    let words = command_or_template(program, variable).map_or_else(|_| Vec::new(), |(words, _)| words);
    let java = words.first().filter(|word| is_java(word));
    let own = java.and_then(|_| classpath(&words)).map(PathBuf::from);
    let staged = staged.iter().map(|name| folder.join(STAGED_FOLDER).join(name).into_os_string());
    let classpath: Vec<_> = own.map(PathBuf::into_os_string).into_iter().chain(staged).collect();
    let mut command = Command::new(java.map_or("java", String::as_str));
    command.arg(format!("-XX:MaxRAMPercentage={:.1}", 60.0 / peers as f64)).arg("-XX:+ExitOnOutOfMemoryError");
    // Beam weighs what it caches by reflection.
    command.args(["lang", "util"].map(|package| format!("--add-opens=java.base/java.{package}=ALL-UNNAMED")));
    command.arg("-cp").arg(classpath.join(":".as_ref())).arg("org.apache.beam.fn.harness.FnHarness");
    Ok(command)
}

fn classpath(words: &[String]) -> Option<&String> {
    let flag = words.iter().position(|word| ["-jar", "-cp", "-classpath", "--class-path"].contains(&word.as_str()))?;
    words.get(flag + 1)
}

fn is_java(program: &str) -> bool {
    Path::new(program).file_name().is_some_and(|name| name == "java")
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn join(paths: impl IntoIterator<Item = impl AsRef<std::ffi::OsStr>>) -> io::Result<OsString> {
    env::join_paths(paths).map_err(io::Error::other)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_java_program_gets_this_runner_in_place_of_its_own() {
        let invocation = Invocation {
            streaming: false,
            command: ["/usr/bin/java", "-jar", "app.jar"].map(String::from).into(),
            args: vec!["--runner=DataflowRunner".into()],
            parameters: [("output".into(), "a b; c".into())].into(),
        };
        let command = program(&invocation, "127.0.0.1:9", Path::new("")).unwrap();
        assert_eq!(
            command.get_args().collect::<Vec<_>>(),
            ["-jar", "app.jar", "--output=a b; c", "--runner=PortableRunner", "--jobEndpoint=127.0.0.1:9"]
        );
    }

    #[test]
    fn a_java_flex_template_runs_its_main_class_on_its_class_path() {
        let variables = |name: &str| match name {
            "FLEX_TEMPLATE_JAVA_MAIN_CLASS" => Some("org.example.Main".into()),
            "FLEX_TEMPLATE_JAVA_CLASSPATH" => Some("/template/*".into()),
            _ => None,
        };
        let (words, _) = command_or_template(&[], variables).unwrap();
        assert_eq!(words, ["java", "-cp", "/template/*", "org.example.Main"]);
        assert_eq!(classpath(&words).unwrap(), "/template/*");
    }
}
