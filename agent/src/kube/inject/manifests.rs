//! Finds the VPN pods in manifests.

use kube::ResourceExt;
use serde_json::Value;

use super::injection::{Options, inject};
use crate::input::BadInput;
use crate::kube::pod::names::{ENABLED_LABEL, INJECT_LABEL};
use crate::kube::pod::{Pod, settings};

/// Injects every VPN pod among the objects, and returns how many there are. The error has the faults of all of them.
pub fn inject_all(objects: &mut [Value], options: &Options) -> Result<usize, BadInput> {
    let (mut count, mut faults) = (0, Vec::new());
    for object in objects {
        let [kind, name] =
            [&object["kind"], &object["metadata"]["name"]].map(|text| text.as_str().unwrap_or_default().to_owned());
        let result = match (kind.ends_with("List"), template_pointer(&kind)) {
            (true, _) => {
                object.get_mut("items").and_then(Value::as_array_mut).map_or(Ok(0), |items| inject_all(items, options))
            }
            (_, Some(pointer))
                if let Some(template) = object.pointer_mut(pointer).filter(|found| found.is_object()) =>
            {
                let named = |fault| format!("{kind} {name}: {fault}");
                inject(template, options, is_wanted)
                    .map(usize::from)
                    .map_err(|BadInput(all)| BadInput(all.into_iter().map(named).collect()))
            }
            _ => Ok(0),
        };
        match result {
            Ok(injected) => count += injected,
            Err(BadInput(more)) => faults.extend(more),
        }
    }
    if faults.is_empty() { Ok(count) } else { Err(BadInput(faults)) }
}

fn template_pointer(kind: &str) -> Option<&'static str> {
    Some(match kind {
        "Pod" => "",
        "PodTemplate" => "/template",
        "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet" | "ReplicationController" | "Job" => "/spec/template",
        "CronJob" => "/spec/jobTemplate/spec/template",
        _ => return None,
    })
}

fn is_wanted(pod: &Pod) -> bool {
    let has_label =
        [INJECT_LABEL, ENABLED_LABEL].iter().any(|&label| pod.labels().get(label).is_some_and(|value| value == "true"));
    has_label || settings::is_vpn_pod(pod)
}
