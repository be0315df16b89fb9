//! Pods: an object in the API server, and a process in a cgroup that is named after it.

use serde_json::{Value, json};

use super::{Node, Task};
use crate::{Netns, wait_for};

/// A pod on a [`Node`]. Dropping it ends its processes, and leaves the object.
pub struct Pod<'a> {
    node: &'a Node,
    name: String,
    uid: String,
    processes: Vec<Task>,
}

impl Node {
    /// Creates pods from their names and templates, with no process yet.
    #[track_caller]
    pub fn create_pods(&self, pods: impl IntoIterator<Item = (String, Value)>) -> Vec<Pod<'_>> {
        let manifests = pods.into_iter().map(|(name, mut pod)| {
            (pod["apiVersion"], pod["kind"]) = ("v1".into(), "Pod".into());
            (pod["metadata"]["name"], pod["spec"]["nodeName"]) = (name.into(), self.name().into());
            pod.to_string()
        });
        let line = format!("create -n {} -f - -o jsonpath={{.metadata.name}}={{.metadata.uid}},", self.name());
        let line = line + " --validate=false";
        let created = self.cluster.try_kubectl(&line, &manifests.collect::<String>()).success();
        let created = created.split(',').filter_map(|pair| pair.split_once('='));
        created.map(|(name, uid)| Pod { node: self, name: name.into(), uid: uid.into(), processes: vec![] }).collect()
    }

    /// Creates a pod with no process yet.
    #[track_caller]
    pub fn create_pod(&self, name: &str, template: Value) -> Pod<'_> {
        self.create_pods([(name.to_owned(), template)]).pop().expect("one pod was created")
    }

    /// Creates a pod with the label `twinat/enabled=true`, and starts its sandbox in `netns`.
    #[track_caller]
    pub fn run_pod(&self, name: &str, mut template: Value, netns: &Netns) -> Pod<'_> {
        template["metadata"]["labels"]["twinat/enabled"] = "true".into();
        let mut pod = self.create_pod(name, template);
        pod.start_process(netns);
        pod
    }
}

impl Pod<'_> {
    /// `NAMESPACE/NAME`.
    pub fn id(&self) -> String {
        format!("{}/{}", self.node.name(), self.name)
    }

    /// Starts one more process, in `netns`. The length of the pod's name picks systemd's or cgroupfs' spelling.
    pub fn start_process(&mut self, netns: &Netns) {
        let cgroup = match self.name.len() % 2 {
            0 => format!("kubepods.slice/kubepods-pod{}.slice/cri-containerd-1f.scope", self.uid.replace('-', "_")),
            _ => format!("kubepods/burstable/pod{}/1f", self.uid),
        };
        self.processes.push(self.node.pause(netns, &cgroup));
    }

    /// Ends its oldest process.
    pub fn end_process(&mut self) {
        self.processes.remove(0);
    }

    /// As `kubectl label`: `KEY=VALUE`, or `KEY-` to remove one.
    #[track_caller]
    pub fn label(&self, label: &str) {
        self.node.cluster.kubectl(&format!("label {} --overwrite {label}", self.words()));
    }

    /// Sets the annotation `twinat/config`.
    #[track_caller]
    pub fn configure(&self, text: &str) {
        self.patch("", &json!({"metadata": {"annotations": {"twinat/config": text}}}));
    }

    /// Sets `status.phase`, as the kubelet does.
    #[track_caller]
    pub fn set_phase(&self, phase: &str) {
        self.patch("--subresource=status", &json!({"status": {"phase": phase}}));
    }

    /// Deletes the object at once. Its processes go on.
    #[track_caller]
    pub fn delete(&self) {
        self.node.cluster.kubectl(&format!("delete {} --force --wait=false", self.words()));
    }

    /// The condition `twinat/Programmed`, or null.
    #[track_caller]
    pub fn condition(&self) -> Value {
        let pod = self.node.cluster.json(&format!("get {}", self.words()));
        let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
        conditions.find(|condition| condition["type"] == "twinat/Programmed").cloned().unwrap_or_default()
    }

    /// Waits until the condition has `reason`, and returns it.
    #[track_caller]
    pub fn wait_for(&self, reason: &str) -> Value {
        let what = format!("the reason {reason} on {}", self.name);
        wait_for(&what, || Some(self.condition()).filter(|condition| condition["reason"] == reason))
    }

    #[track_caller]
    fn patch(&self, flags: &str, patch: &Value) {
        let line = format!("patch {} {flags} --patch-file=/dev/stdin", self.words());
        self.node.cluster.try_kubectl(&line, &patch.to_string()).success();
    }

    fn words(&self) -> String {
        format!("-n {} pod {}", self.node.name(), self.name)
    }
}
