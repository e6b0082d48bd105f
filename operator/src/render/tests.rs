use serde_json::{Value, json};

use super::*;
use crate::fixtures::{UID, job, settings};
use crate::validate::validate;

fn with_pod_set<T>(fields: Value, then: impl FnOnce(PodSet) -> T) -> T {
    let job = job(fields);
    let valid = validate(serde_json::from_value(job.spec.clone()).unwrap(), &settings()).unwrap();
    let storage = storage(&job, valid.spec.storage.as_ref().map(|storage| storage.url.as_str()), 2);
    then(PodSet {
        job: &job,
        valid,
        number: 3,
        storage,
        runner_image: "runner:1".into(),
        graph_image: None,
        image_pull_policy: "Never",
        graph_hash: String::new(),
        resumes: false,
    })
}

fn pod(fields: Value, index: i32) -> Value {
    with_pod_set(fields, |pod_set| serde_json::to_value(pod_set.pod(index)).unwrap())
}

fn config(fields: Value) -> WorkerConfig {
    with_pod_set(fields, |set| serde_json::from_str(&set.config_map().unwrap().data.unwrap()[CONFIG_FILE]).unwrap())
}

fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    list.as_array().unwrap().iter().find(|item| item["name"] == name).unwrap()
}

#[test]
fn with_no_store_the_workers_share_a_node_and_work_on_the_claim() {
    let fields = json!({"workers": {"diskSizeGb": 7}});
    let pod = pod(fields.clone(), 0);
    let term = &pod["spec"]["affinity"]["podAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"][0];
    assert_eq!(term["topologyKey"], "kubernetes.io/hostname");
    assert_eq!(term["labelSelector"]["matchLabels"], json!({"weirline.dev/job-uid": UID}));
    assert_eq!(pod["metadata"]["labels"]["weirline.dev/job-uid"], UID);
    assert_eq!(pod["spec"]["containers"][0]["workingDir"], "/job");
    assert_eq!(config(fields.clone()).storage_url, "file:///job/.weirline/2");

    let claim = with_pod_set(fields, |pod_set| serde_json::to_value(pod_set.claim()).unwrap());
    assert_eq!(claim["spec"]["resources"]["requests"]["storage"], "7Gi");
    let volume = named(&pod["spec"]["volumes"], "weirline-job");
    assert_eq!(volume["persistentVolumeClaim"]["claimName"], claim["metadata"]["name"]);
    assert_eq!(claim["metadata"]["ownerReferences"][0]["uid"], UID);
}

#[test]
fn with_a_store_the_disk_size_is_that_of_scratch_space() {
    let fields = json!({"storage": {"url": "s3://bucket/state/"}, "workers": {"diskSizeGb": 7}});
    let spec = &pod(fields.clone(), 0)["spec"];
    assert_eq!(spec["affinity"], Value::Null);
    assert_eq!(spec["containers"][0]["workingDir"], "/tmp");
    assert_eq!(spec["containers"][0]["resources"]["requests"]["ephemeral-storage"], "7Gi");
    assert_eq!(named(&spec["volumes"], "weirline-tmp")["emptyDir"]["sizeLimit"], "7Gi");
    assert_eq!(config(fields).storage_url, format!("s3://bucket/state/team/clicks/{UID}/2"));
}

#[test]
fn cpu_is_limited_only_for_fractional_machine_types() {
    for (machine, cpu, limit, memory, threads) in
        [("n2-highmem-4", "4000m", Value::Null, "32768Mi", 4), ("e2-small", "500m", json!("500m"), "2048Mi", 1)]
    {
        let fields = json!({"workers": {"machineType": machine}});
        let resources = &pod(fields.clone(), 0)["spec"]["containers"][0]["resources"];
        assert_eq!(resources["requests"], json!({"cpu": cpu, "memory": memory}));
        assert_eq!((&resources["limits"]["cpu"], &resources["limits"]["memory"]), (&limit, &json!(memory)));
        assert_eq!(config(fields).threads, threads);
    }
}

#[test]
fn a_template_adds_to_what_the_job_needs_and_drops_none_of_it() {
    let template = json!({"metadata": {"labels": {"team": "a"}}, "spec": {
        "tolerations": [{"key": "spot"}],
        "affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "zone"}]}},
        "containers": [
            {"name": "proxy", "image": "proxy:1"},
            {"name": "worker", "envFrom": [{"prefix": "B"}], "resources": {"limits": {"example.com/gpu": 1}}},
        ],
    }});
    let workers = json!({"machineType": "gpu-large", "envFrom": [{"prefix": "A"}], "podTemplate": template});
    let pod = pod(json!({"workers": workers}), 1);
    let (spec, labels) = (&pod["spec"], &pod["metadata"]["labels"]);
    assert_eq!((&labels["team"], &labels["weirline.dev/job"]), (&json!("a"), &json!("clicks")));
    assert_eq!(spec["tolerations"], json!([{"key": "spot"}, {"key": "gpu"}]));
    assert_eq!(spec["nodeSelector"], json!({"pool": "gpu"}));
    let terms = &spec["affinity"]["podAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    assert_eq!([&terms[0]["topologyKey"], &terms[1]["topologyKey"]], ["zone", "kubernetes.io/hostname"]);
    assert_eq!(named(&spec["containers"], "proxy")["image"], "proxy:1");
    let worker = named(&spec["containers"], "worker");
    assert_eq!(worker["envFrom"], json!([{"prefix": "A"}, {"prefix": "B"}]));
    assert_eq!(worker["resources"]["limits"], json!({"example.com/gpu": "1", "memory": "60Gi"}));
    assert_eq!(worker["args"].as_array().unwrap()[3..], ["--index", "1", "--address", "$(POD_IP)"]);
}

#[test]
fn only_worker_0_is_handed_a_yaml_file_and_its_path_stays_text() {
    let fields = json!({
        "graph": {"image": "graph:1", "yamlFile": "/app/$(HOME).yaml"},
        "workers": {"podTemplate": {"spec": {"initContainers": [{"name": "hand-over", "imagePullPolicy": "Always"}]}}},
    });
    let hand_over = &pod(fields.clone(), 0)["spec"]["initContainers"][1];
    assert_eq!([&hand_over["image"], &hand_over["imagePullPolicy"]], ["graph:1", "Always"]);
    assert_eq!(hand_over["command"][2], "/app/$$(HOME).yaml");
    let dest = hand_over["command"][3].as_str().unwrap();
    assert_eq!(config(fields.clone()).pipeline, PipelineSource::YamlFile(dest.into()));
    assert_eq!(init_containers(fields.clone(), 0), ["install-agent", "hand-over", "sdk"]);
    assert_eq!(init_containers(fields, 1), ["install-agent", "sdk"]);
}

fn init_containers(fields: Value, index: i32) -> Vec<String> {
    let spec = with_pod_set(fields, |pod_set| pod_set.pod(index)).spec.unwrap();
    spec.init_containers.into_iter().flatten().map(|container| container.name).collect()
}

#[test]
fn yaml_has_an_sdk_only_with_an_image_and_its_runner_may_still_use_all_of_the_machines_memory() {
    assert!(init_containers(json!({}), 0).is_empty() && config(json!({})).sdk.is_none());

    let fields = json!({"graph": {"image": "graph:1", "yaml": "a"}, "workers": {"machineType": "n2-highmem-4"}});
    let spec = &pod(fields.clone(), 1)["spec"];
    let resources = [&spec["containers"][0], named(&spec["initContainers"], "sdk")].map(|it| &it["resources"]);
    assert_eq!(resources.map(|it| &it["requests"]["memory"]), ["8192Mi", "24576Mi"]);
    assert_eq!(resources.map(|it| &it["limits"]["memory"]), ["32768Mi", "24576Mi"]);
    assert_eq!(config(fields).sdk.unwrap().memory_bytes, 32 << 30);
}

#[test]
fn an_sdk_does_not_have_a_mount_that_only_the_runner_has() {
    let mounts = config(program(mounted())).sdk.unwrap().mounts;
    let durable = mounts.iter().filter(|mount| mount.durable).map(|mount| mount.path.to_str().unwrap());
    assert_eq!(durable.collect::<Vec<_>>(), ["/job", "/data"]);
}

fn program(workers: Value) -> Value {
    json!({"graph": {"image": "graph:1", "command": ["python", "$(A).py"], "args": ["--b"]}, "workers": workers})
}

#[test]
fn every_pod_of_a_program_has_a_sidecar_with_the_jobs_settings_and_not_its_key() {
    let fields = program(json!({
        "env": [{"name": "USER", "value": "ada"}],
        "envFrom": [{"prefix": "A"}],
        "volumes": [{"name": "data", "emptyDir": {}}],
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
    }));
    let (spec, config) = (&pod(fields.clone(), 1)["spec"], config(fields));
    let (sdk, worker) = (&spec["initContainers"][1], &spec["containers"][0]);
    assert_eq!([&spec["initContainers"][0]["name"], &sdk["name"]], ["install-agent", "sdk"]);
    assert_eq!([&sdk["image"], &sdk["restartPolicy"]], ["graph:1", "Always"]);
    assert_eq!((&sdk["workingDir"], &sdk["envFrom"]), (&Value::Null, &json!([{"prefix": "A"}])));
    assert_eq!([&named(&sdk["env"], "HOME")["value"], &named(&sdk["env"], "USER")["value"]], ["/tmp", "ada"]);
    let paths: Vec<_> = sdk["volumeMounts"].as_array().unwrap().iter().map(|mount| &mount["mountPath"]).collect();
    assert_eq!(paths, ["/tmp", "/job", "/.weirline", "/opt/apache/beam-venv", "/data"]);
    assert_eq!(named(&worker["volumeMounts"], "weirline-agent"), named(&sdk["volumeMounts"], "weirline-agent"));
    assert_eq!(sdk["command"][2], config.sdk.unwrap().socket.to_str().unwrap());
    let (command, args) = (vec!["python".into(), "$(A).py".into()], vec!["--b".into()]);
    assert_eq!(config.pipeline, PipelineSource::Program { command, args });
}

#[test]
fn an_image_alone_is_a_flex_template() {
    let config = config(json!({"graph": {"image": "graph:1"}}));
    assert_eq!(config.pipeline, PipelineSource::Program { command: vec![], args: vec![] });
    assert!(config.sdk.is_some());
}

#[test]
fn a_program_shares_its_machine_with_the_runner() {
    for (machine, limit, shares) in [
        ("n2-highmem-4", Value::Null, [("1000m", "8192Mi"), ("3000m", "24576Mi")]),
        ("f1-micro", json!("200m"), [("50m", "256Mi"), ("150m", "358Mi")]),
    ] {
        let spec = &pod(program(json!({"machineType": machine})), 0)["spec"];
        for (container, (cpu, memory)) in [&spec["containers"][0], &spec["initContainers"][1]].into_iter().zip(shares) {
            let resources = &container["resources"];
            assert_eq!(resources["requests"], json!({"cpu": cpu, "memory": memory}));
            assert_eq!((&resources["limits"]["cpu"], &resources["limits"]["memory"]), (&limit, &json!(memory)));
        }
    }
}

#[test]
fn accelerators_go_to_the_sdk_and_hints_are_checked_against_the_pod_as_made() {
    let containers = json!([
        {"name": "worker", "resources": {"limits": {"example.com/tpu": 1}}},
        {"name": "sdk", "resources": {"limits": {"memory": "50Gi"}}},
    ]);
    let fields = program(json!({"machineType": "gpu-large", "podTemplate": {"spec": {"containers": containers}}}));
    let spec = &pod(fields.clone(), 0)["spec"];
    assert_eq!(spec["containers"].as_array().unwrap().len(), 1);
    let limits = |list: &str, name| &named(&spec[list], name)["resources"]["limits"];
    assert_eq!(limits("containers", "worker"), &json!({"memory": "15360Mi"}));
    assert_eq!(limits("initContainers", "install-agent"), &json!({"memory": "15360Mi"}));
    let expected = json!({"memory": "50Gi", "nvidia.com/gpu": "2", "example.com/tpu": "1"});
    assert_eq!(limits("initContainers", "sdk"), &expected);
    let sdk = config(fields).sdk.unwrap();
    assert_eq!((sdk.memory_bytes, sdk.accelerators), (65 << 30, 3));
}

fn mounted() -> Value {
    json!({
        "volumes": [
            {"name": "data", "persistentVolumeClaim": {"claimName": "data"}},
            {"name": "frozen", "persistentVolumeClaim": {"claimName": "frozen", "readOnly": true}},
            {"name": "empty", "emptyDir": {}},
            {"name": "host", "hostPath": {"path": "/srv"}},
        ],
        "volumeMounts": [
            {"name": "data", "mountPath": "/data"},
            {"name": "data", "mountPath": "/read-only", "readOnly": true},
            {"name": "data", "mountPath": "/per-pod", "subPathExpr": "$(POD_IP)"},
            {"name": "frozen", "mountPath": "/frozen"},
            {"name": "empty", "mountPath": "/data/cache"},
            {"name": "host", "mountPath": "/host"},
        ],
        "podTemplate": {"spec": {
            "volumes": [{"name": "nfs", "nfs": {"server": "files", "path": "/"}}],
            "containers": [{"name": "worker", "volumeMounts": [{"name": "nfs", "mountPath": "/nfs"}]}],
        }},
    })
}

#[test]
fn a_mount_is_durable_only_if_it_is_writable_shared_and_outlives_the_pod() {
    let mounts = config(json!({"workers": mounted()})).mounts;
    let paths = |durable| mounts.iter().filter(move |m| m.durable == durable).map(|m| m.path.to_str().unwrap());
    assert_eq!(paths(true).collect::<Vec<_>>(), ["/job", "/data", "/nfs"]);
    let others = [CONFIG_DIR, TLS_DIR, "/tmp", "/read-only", "/per-pod", "/frozen", "/data/cache", "/host"];
    assert_eq!(paths(false).collect::<Vec<_>>(), others);
}

#[test]
fn a_local_store_must_lie_on_a_durable_mount() {
    let accepted =
        |url| with_pod_set(json!({"workers": mounted(), "storage": {"url": url}}), |set| set.check_storage().is_ok());
    assert!(accepted("file:///data") && accepted("file:///nfs/state"));
    for url in ["file:///tmp/state", "file:///database", "file:///data/cache/x", "file:///data/../tmp", "file:///job"] {
        assert!(!accepted(url), "{url}");
    }
}
