//! Answers one AdmissionReview. It changes nothing but the answer, so no request can affect another shoot.

use hyper::StatusCode;
use k8s_openapi::ByteString;
use kube::core::DynamicObject;
use kube::core::admission::{AdmissionRequest, AdmissionResponse, AdmissionReview, Operation};
use nat_core::Side;
use serde_json::json;

use super::gardener::{SEED_PATH, SHOOT_PATH};
use super::state::{Admission, Controller};
use crate::input::BadInput;
use crate::kube::events::MAX_MESSAGE;
use crate::kube::inject::{Options, inject};
use crate::kube::pod::settings::is_vpn_pod;
use crate::text::shortened;

/// As in the chart.
pub const LABELLED_WEBHOOK: &str = "labelled-pods.twinat.invalid";
const LABELLED_PATH: &str = "/labelled";

/// A request that is no AdmissionReview for one of the webhooks.
pub struct Refusal(pub StatusCode, pub String);

/// Returns the answer's JSON.
pub fn review(controller: &Controller, path: &str, body: &[u8]) -> Result<String, Refusal> {
    let malformed = |cause: String| {
        Refusal(StatusCode::BAD_REQUEST, shortened(&format!("this is no AdmissionReview: {cause}"), MAX_MESSAGE))
    };
    let review: AdmissionReview<DynamicObject> =
        serde_json::from_slice(body).map_err(|cause| malformed(cause.to_string()))?;
    let request: AdmissionRequest<_> = review.try_into().map_err(|_| malformed("it has no request".into()))?;
    let options = options(controller, path, request.namespace.as_deref())?;

    let mut response = AdmissionResponse::from(&request);
    let is_a_new_pod =
        request.kind.kind == "Pod" && request.operation == Operation::Create && request.sub_resource.is_none();
    let original = json!(request.object);
    let mut pod = original.clone();
    let outcome = options
        .filter(|_| is_a_new_pod && pod.is_object())
        .map_or(Ok(false), |options| inject(&mut pod, &options, |pod| path == LABELLED_PATH || is_vpn_pod(pod)));
    let result = match outcome {
        Ok(false) => Admission::Unchanged,
        Ok(true) => {
            response =
                response.with_patch(json_patch::diff(&original, &pod)).map_err(|cause| malformed(cause.to_string()))?;
            Admission::Injected
        }
        // Here twinat is the only NAT, so the pod must not start without it.
        Err(faults) if path == LABELLED_PATH => {
            response = response.deny(describe(&faults));
            Admission::Denied
        }
        // Gardener's pods work on vpn2's rules. The shoot's task finds this pod, and writes an Event.
        Err(faults) => {
            response.warnings = Some(vec![describe(&faults)]);
            Admission::Skipped
        }
    };
    controller.admissions.count(result);
    // kube would write the patch as a list of numbers, where the API has Base64.
    let patch = response.patch.take().map(ByteString);
    let mut review = json!(response.into_review());
    patch.into_iter().for_each(|patch| review["response"]["patch"] = json!(patch));
    Ok(review.to_string())
}

/// `None` if the pod is to stay as it is.
fn options(controller: &Controller, path: &str, namespace: Option<&str>) -> Result<Option<Options>, Refusal> {
    let settings = &controller.settings;
    let extensions = controller.extensions.borrow();
    let mut all = extensions.iter().flat_map(|extensions| extensions.values());
    if path == LABELLED_PATH {
        Ok(Some(Options {
            image: settings.image.clone(),
            pull_secret: settings.pull_secret.clone(),
            no_fast_path: settings.no_fast_path,
            ..Options::default()
        }))
    } else if path == SEED_PATH {
        Ok(all
            .find(|extension| Some(extension.namespace()) == namespace)
            .and_then(|found| found.injection(Side::Seed, settings)))
    } else if let Some(uid) = path.strip_prefix(SHOOT_PATH) {
        Ok(all.find(|extension| extension.uid() == uid).and_then(|found| found.injection(Side::Shoot, settings)))
    } else {
        Err(Refusal(StatusCode::NOT_FOUND, "there is no webhook at this path".into()))
    }
}

fn describe(BadInput(faults): &BadInput) -> String {
    shortened(&format!("twinat cannot run in this pod: {}", faults.join("; ")), MAX_MESSAGE)
}
