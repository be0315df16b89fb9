//! The contract with gardenlet: the finalizer, the operation annotation and `lastOperation`.

use std::time::{Duration, SystemTime};

use anyhow::Context as _;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use tracing::info;

use super::context::Context;
use super::extension::{Extension, FINALIZER, LastOperation, OPERATION, Operation, OperationState};
use super::resources;
use super::shoot::ShootState;
use super::supervisor::Supervisor;
use crate::input::BadInput;
use crate::kube::events::{MAX_MESSAGE, Notice};
use crate::text::shortened;

/// A deletion waits this long for the pods to be replaced, since gardenlet gives it three minutes in all. Any that are left
/// lose twinat when they are next replaced.
const REMOVAL_TIME: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    Done,
    Waiting,
}

/// Takes the operation as far as it can go now. `extension` follows the writes.
pub async fn perform(
    context: &Context,
    extension: &mut Extension,
    operation: Operation,
    supervisor: &mut Supervisor,
) -> anyhow::Result<()> {
    let shoot = ShootState::read(&context.seed, extension.namespace()).await?;
    let is_leaving = matches!(operation, Operation::Delete | Operation::Migrate);
    if shoot.has_failed && !is_leaving {
        return Ok(());
    }
    let is_under_way = extension
        .status
        .last_operation
        .is_some_and(|last| last.r#type == operation && last.state != OperationState::Succeeded);
    if !is_under_way || extension.request() == Some("reconcile") {
        record(context, extension, LastOperation { r#type: operation, state: OperationState::Processing }, None)
            .await?;
    }
    // This annotation goes before the work, so that a request which comes meanwhile is not lost. The others go after it.
    if extension.request() == Some("reconcile") || !is_leaving && !extension.has_finalizer() {
        let keeps_request = extension.request() != Some("reconcile");
        set_metadata(context, extension, keeps_request, !is_leaving || extension.has_finalizer()).await?;
    }

    let result = match operation {
        Operation::Create | Operation::Reconcile | Operation::Restore => {
            reconcile(context, extension, shoot, supervisor).await
        }
        Operation::Delete => delete(context, extension, shoot, supervisor).await,
        Operation::Migrate => migrate(context, extension).await,
    };
    match result {
        Ok(Progress::Waiting) => Ok(()),
        Ok(Progress::Done) => {
            record(context, extension, LastOperation { r#type: operation, state: OperationState::Succeeded }, None)
                .await?;
            info!("{operation:?} has succeeded");
            if is_leaving || extension.request() == Some("restore") {
                set_metadata(context, extension, false, !is_leaving).await?;
            }
            Ok(())
        }
        Err(cause) => {
            let notice = Notice::warning(format!("{operation:?}Failed"), &cause);
            if extension.status.last_error["description"] != notice.message {
                context.events.publish(extension, notice).await;
            }
            record(context, extension, LastOperation { r#type: operation, state: OperationState::Error }, Some(&cause))
                .await?;
            Err(cause)
        }
    }
}

async fn reconcile(
    context: &Context,
    extension: &Extension,
    shoot: ShootState,
    supervisor: &mut Supervisor,
) -> anyhow::Result<Progress> {
    extension.provider_config().check()?;
    supervisor.reconcile(context, extension, shoot).await?;
    Ok(Progress::Done)
}

/// The pods go first, because the right to replace the shoot's comes with the ManagedResource.
async fn delete(
    context: &Context,
    extension: &Extension,
    shoot: ShootState,
    supervisor: &mut Supervisor,
) -> anyhow::Result<Progress> {
    let asked_at = extension.metadata.deletion_timestamp.as_ref().map_or(SystemTime::now(), |time| time.0.into());
    let managed = resources::managed_resource(extension.namespace());
    let has_access = context
        .seed
        .get::<Value>(&managed)
        .await?
        .is_some_and(|found| found["metadata"]["deletionTimestamp"].is_null());
    if has_access && !shoot.is_deleted && !shoot.is_hibernated && !supervisor.remove_from_pods(context, extension).await
    {
        if asked_at.elapsed().unwrap_or_default() < REMOVAL_TIME {
            return Ok(Progress::Waiting);
        }
        let notice = Notice::warning("PodsNotReplaced", "some VPN pods may keep twinat until they are next replaced");
        context.events.publish(extension, notice).await;
    }
    // Without a resource manager that runs, the ManagedResource's own finalizer stays.
    remove_objects(context, extension, !shoot.is_force_deleted && !shoot.is_hibernated).await
}

/// What is in the shoot stays there, and the next seed takes it over.
async fn migrate(context: &Context, extension: &Extension) -> anyhow::Result<Progress> {
    let managed = resources::managed_resource(extension.namespace());
    match context.seed.merge(&managed, &json!({"spec": {"keepObjects": true}})).await {
        Err(cause) if !cause.is_not_found() => Err(cause).with_context(|| format!("cannot update {managed}")),
        _ => remove_objects(context, extension, false).await,
    }
}

async fn remove_objects(
    context: &Context,
    extension: &Extension,
    waits_for_the_shoot: bool,
) -> anyhow::Result<Progress> {
    let _permit = context.permits.acquire().await;
    let managed = resources::managed_resource(extension.namespace());
    if context.seed.delete(&managed).await.with_context(|| format!("cannot delete {managed}"))? && waits_for_the_shoot {
        return Ok(Progress::Waiting);
    }
    for object in resources::other_objects(extension.namespace()) {
        context.seed.delete(&object).await.with_context(|| format!("cannot delete {object}"))?;
    }
    Ok(Progress::Done)
}

async fn record(
    context: &Context,
    extension: &mut Extension,
    last: LastOperation,
    error: Option<&anyhow::Error>,
) -> anyhow::Result<()> {
    let (LastOperation { r#type, state }, now) = (last, Time(Timestamp::now()));
    let description = match error {
        Some(cause) => shortened(&format!("{cause:#}"), MAX_MESSAGE),
        None => format!("{type:?} of twinat: {state:?}"),
    };
    let progress = if state == OperationState::Succeeded { 100 } else { 50 };
    let mut status = json!({"lastOperation": {"type": r#type, "state": state, "progress": progress, "description": description, "lastUpdateTime": now}});
    if state != OperationState::Processing {
        // With this code Gardener tells the shoot's owner that the fault is theirs.
        let codes = error.filter(|cause| cause.is::<BadInput>()).map(|_| ["ERR_CONFIGURATION_PROBLEM"]);
        status["lastError"] =
            json!(error.map(|_| json!({"description": description, "codes": codes, "lastUpdateTime": now})));
        status["observedGeneration"] = json!(extension.metadata.generation);
    }
    let (request, generation) = (extension.request().map(String::from), extension.metadata.generation);
    let written = context.seed.merge(&extension.object().status(), &json!({"status": status})).await;
    *extension = serde_json::from_value(written.context("cannot write the Extension's status")?)?;
    anyhow::ensure!(
        (extension.request(), extension.metadata.generation) == (request.as_deref(), generation),
        "the Extension has changed meanwhile"
    );
    Ok(())
}

/// It fails if the Extension has changed since it was read, so that no newer request is removed.
async fn set_metadata(
    context: &Context,
    extension: &mut Extension,
    keeps_request: bool,
    has_finalizer: bool,
) -> anyhow::Result<()> {
    let others = extension.metadata.finalizers.iter().flatten().map(String::as_str).filter(|&name| name != FINALIZER);
    let patch = json!({"metadata": {
        "resourceVersion": extension.metadata.resource_version,
        "finalizers": others.chain(has_finalizer.then_some(FINALIZER)).collect::<Vec<_>>(),
        "annotations": {OPERATION: extension.request().filter(|_| keeps_request)},
    }});
    *extension = serde_json::from_value(
        context.seed.merge(&extension.object(), &patch).await.context("cannot update the Extension")?,
    )?;
    Ok(())
}
