//! Builds manifests, and runs the binary on them.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

pub const LANDSCAPE: &str = include_str!("../data/gardener/landscape.yaml");
pub const UUID: &str = "7d0c1f52-3b0e-4c55-9a41-0e6f2b8a1c01";
pub const HA: &str = "controlPlane: {highAvailability: {failureTolerance: {type: zone}}}";

/// A manifest. Changes are the inside of a YAML flow mapping; they merge in, and `null` removes a key.
#[derive(Clone)]
pub struct Doc(pub Value);

/// One call of `twinat check`.
#[derive(Clone, Default)]
pub struct Check {
    docs: Vec<Doc>,
    previous: Vec<Doc>,
    args: Vec<String>,
    kustomization: Option<String>,
}

/// A folder to put files in and to run the binary from.
pub struct Folder(TempDir);

#[derive(Debug)]
pub struct Outcome {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

pub fn object(kind: &str, name: &str) -> Doc {
    let group = if matches!(kind, "Shoot" | "Seed") { "core" } else { "seedmanagement" };
    Doc(json!({"apiVersion": format!("{group}.gardener.cloud/v1beta1"), "kind": kind, "metadata": {"name": name}}))
}

/// `dev/a`, which passes every rule alone and against [`seed`].
pub fn shoot() -> Doc {
    object("Shoot", "a")
        .set("metadata", "namespace: dev")
        .set("spec.provider", "type: local, workers: [{name: main, maximum: 2}]")
        .net("type: cilium, pods: 100.96.0.0/16, services: 100.64.0.0/16, nodes: 10.250.0.0/16")
}

/// `dev/b`, which overlaps nothing of [`shoot`].
pub fn neighbour() -> Doc {
    shoot().named("b").net("pods: 100.97.0.0/16, services: 100.65.0.0/16, nodes: 10.251.0.0/16")
}

pub fn workerless() -> Doc {
    shoot().set("spec.provider", "workers: null").net("type: null, pods: null, nodes: null")
}

pub fn seed() -> Doc {
    object("Seed", "eu").net("pods: 10.1.0.0/16, services: 10.2.0.0/16, nodes: 10.3.0.0/16")
}

/// The seed `eu`, made of [`shoot`].
pub fn managed_seed(networks: &str) -> Doc {
    (object("ManagedSeed", "eu").set("metadata", "namespace: dev").set("spec", "shoot: {name: a}"))
        .set("spec.gardenlet.config.seedConfig.spec.networks", networks)
}

pub fn check<const N: usize>(docs: [Doc; N]) -> Check {
    Check { docs: docs.into(), ..Check::default() }
}

pub fn yaml(docs: &[Doc]) -> String {
    docs.iter().map(|doc| format!("---\n{}", serde_saphyr::to_string(&doc.0).unwrap())).collect()
}

impl Doc {
    pub fn set(mut self, path: &str, change: &str) -> Doc {
        let target = path.split('.').fold(&mut self.0, |value, key| &mut value[key]);
        merge(target, serde_saphyr::from_str(&format!("{{{change}}}")).unwrap());
        self
    }

    pub fn net(self, change: &str) -> Doc {
        let path = if self.0["kind"] == "Seed" { "spec.networks" } else { "spec.networking" };
        self.set(path, change)
    }

    pub fn on(self, provider: &str, networks: &str) -> Doc {
        self.set("spec.provider", &format!("type: {provider}")).infra(networks)
    }

    pub fn infra(self, change: &str) -> Doc {
        self.set("spec.provider.infrastructureConfig.networks", &change.replace("UUID", UUID))
    }

    pub fn named(self, name: &str) -> Doc {
        self.set("metadata", &format!("name: {name}"))
    }

    pub fn overlay(self, enabled: bool) -> Doc {
        self.net(&format!("providerConfig: {{overlay: {{enabled: {enabled}}}}}"))
    }

    pub fn dual_stack(self) -> Doc {
        self.net("ipFamilies: [IPv4, IPv6]")
    }

    pub fn exported(self) -> Doc {
        self.set("metadata", "uid: abc")
    }

    pub fn controller_manager(self, change: &str) -> Doc {
        self.set("spec.kubernetes.kubeControllerManager", change)
    }
}

impl From<Doc> for Check {
    fn from(doc: Doc) -> Check {
        check([doc])
    }
}

impl Check {
    pub fn after(mut self, previous: Doc) -> Check {
        self.previous.push(previous);
        self
    }

    /// Reads the manifests through a kustomization that has these lines too.
    pub fn kustomized(self, lines: &str) -> Check {
        Check { kustomization: Some(format!("resources: [new.yaml]\n{lines}")), ..self }
    }

    pub fn args(mut self, args: &str) -> Check {
        self.args.extend(args.replace("UUID", UUID).split(' ').map(String::from));
        self
    }

    pub fn run(&self) -> Outcome {
        let folder = Folder::new().file("new.yaml", yaml(&self.docs)).file("old.yaml", yaml(&self.previous));
        let previous = if self.previous.is_empty() { "" } else { "--previous old.yaml" };
        let folder = folder.file("Kustomization", self.kustomization.as_deref().unwrap_or_default());
        let input = if self.kustomization.is_some() { "Kustomization" } else { "new.yaml" };
        folder.run(&format!("check {input} -o json {previous} {}", self.args.join(" ")))
    }

    /// Asserts all findings, each as `severity rule end-of-field`, and the exit status that follows from them.
    #[track_caller]
    pub fn finds(&self, expected: &[&str]) -> Outcome {
        let outcome = self.run();
        let line = |finding: &Value| ["severity", "rule", "field"].map(|key| finding[key].as_str().unwrap().to_owned());
        let mut found: Vec<_> = outcome.findings().iter().map(line).collect();
        for expected in expected {
            let (start, field) = expected.rsplit_once(' ').unwrap();
            let matches =
                |[severity, rule, at]: &[String; 3]| start == format!("{severity} {rule}") && at.ends_with(field);
            let position = found.iter().position(matches);
            found.remove(position.unwrap_or_else(|| panic!("no `{expected}` in {}", outcome.stdout)));
        }
        assert!(found.is_empty(), "more than {expected:?} in {}", outcome.stdout);
        let status =
            expected.iter().map(|line| if line.contains("unreadable") { 2 } else { line.starts_with("error").into() });
        assert_eq!(outcome.status, status.max().unwrap_or(0), "{outcome:?}");
        outcome
    }
}

impl Folder {
    pub fn new() -> Folder {
        Folder(TempDir::new().unwrap())
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn file(self, name: &str, content: impl AsRef<[u8]>) -> Folder {
        let path = self.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    /// Standard input is the file `stdin`, if there is one.
    pub fn command(&self, args: &str) -> Command {
        let stdin = fs::File::open(self.path().join("stdin")).map_or(Stdio::null(), Stdio::from);
        let mut command = Command::new(env!("CARGO_BIN_EXE_twinat"));
        command.args(args.split_whitespace()).current_dir(self.path()).env_clear().stdin(stdin);
        command
    }

    pub fn run(&self, args: &str) -> Outcome {
        let output = self.command(args).output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Outcome { status: output.status.code().expect("no signal ends it"), stdout, stderr }
    }
}

impl Outcome {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    pub fn findings(&self) -> Vec<Value> {
        self.json()["findings"].as_array().unwrap().clone()
    }

    #[track_caller]
    pub fn says(&self, text: &str) -> &Outcome {
        assert!(self.stdout.contains(text), "no `{text}` in {}", self.stdout);
        self
    }

    #[track_caller]
    pub fn refuses(&self, cause: &str) -> &Outcome {
        assert!(self.status == 2 && self.stderr.contains(cause), "not refused with `{cause}`: {self:?}");
        self
    }
}

fn merge(target: &mut Value, change: Value) {
    let Value::Object(changes) = change else { return *target = change };
    if !target.is_object() {
        *target = json!({});
    }
    for (key, change) in changes {
        match change {
            Value::Null => _ = target.as_object_mut().unwrap().remove(&key),
            change => merge(&mut target[&key], change),
        }
    }
}
