//! Finds the end that `doctor`, `flows` and `translate` are about: its agent, its settings and its namespace.

use std::net::SocketAddr;

use anyhow::Context;

use crate::cli::client::{self, AgentArgs, Answer};
use crate::config::{Key, RawSettings, SettingsArgs};
use crate::daemon::essential;
use crate::input::BadInput;
use crate::intent::EssentialAddress;
use crate::kube::node::api::{PodNetns, PodStatus, PodSummary};
use crate::profile::Config;
use crate::status::Status;

/// The end that a command was pointed at.
pub struct Subject {
    /// What its agent says, or why that is unknown.
    pub status: Result<Status, String>,
    /// With `--pod`, what the node agent says of the pod.
    pub pod: Option<PodSummary>,
    pub essential: Vec<EssentialAddress>,
    netns: Option<PodNetns>,
}

impl Subject {
    /// An agent that does not answer is no error, unless only it can say where the pod is.
    pub fn find(agent: &AgentArgs, raw: &RawSettings) -> anyhow::Result<Self> {
        let here = |status| Subject { status, pod: None, essential: essential::own(), netns: None };
        match agent.ask(listener(raw)) {
            Ok(Answer::End(status)) => Ok(here(Ok(*status))),
            Ok(Answer::Node(node)) => Err(BadInput::new(format!(
                "the agent keeps the pods of the node {}; choose one with --pod NAMESPACE/NAME (`twinat status` lists them)",
                node.node
            ))
            .into()),
            Ok(Answer::Pod(pod)) => {
                let essential = essential::from(&pod.resolv_conf, pod.api_server.as_deref());
                let PodStatus { summary, netns, status, .. } = *pod;
                Ok(Subject { status: status.ok_or_else(|| not_programmed(&summary)), pod: Some(summary), essential, netns })
            }
            Err(error) if agent.pod.is_some() => Err(explain(error)),
            Err(error) => Ok(here(Err(error.to_string()))),
        }
    }

    /// With `--pod`, moves this thread into the pod's network namespace.
    pub fn enter(&self) -> anyhow::Result<()> {
        let Some(pod) = &self.pod else { return Ok(()) };
        let netns = self.netns.with_context(|| not_programmed(pod))?;
        crate::kube::node::netns::enter(netns).with_context(|| format!("cannot enter the pod {}", pod.pod))
    }

    /// The agent's settings, since those are in force. Without an agent, the ones that are given, if any are.
    pub fn config(&self, args: &SettingsArgs) -> anyhow::Result<Option<Config>> {
        match (self.agents_raw(), args.raw()) {
            (Some(raw), _) => Config::new(raw).map(Some).map_err(|BadInput(faults)| {
                anyhow::anyhow!("this twinat cannot use the agent's settings: {}", faults.join("; "))
            }),
            (None, raw) if raw.has_ranges() => Ok(Some(Config::new(raw)?)),
            (None, _) => Ok(None),
        }
    }

    /// Like [`Subject::config`], for a command that cannot do without.
    pub fn required_config(&self, args: &SettingsArgs) -> anyhow::Result<Config> {
        self.config(args)?.ok_or_else(|| {
            let cause = self.status.as_ref().err().map_or("", String::as_str);
            let remedy = "give --seed-pods and a shoot range, or --config, or the agent's address with --agent";
            BadInput::new(format!("no ranges are given, and {cause}; {remedy}")).into()
        })
    }

    /// What the given settings would make of the agent's, if there is an agent.
    pub fn overlaid_config(&self, args: &SettingsArgs) -> Result<Option<Config>, BadInput> {
        self.agents_raw().map(|agents| Config::new(args.raw_with(args.file().over(agents)))).transpose()
    }

    fn agents_raw(&self) -> Option<RawSettings> {
        Some(RawSettings::from_text("the agent's settings", &self.status.as_ref().ok()?.settings.to_string()))
    }
}

/// Where the settings make the agent listen.
pub fn listener(raw: &RawSettings) -> Option<SocketAddr> {
    use crate::config::Value;
    raw.entries().find(|&(key, _)| key == Key::Listen).and_then(|(_, values)| Value::parse(values.last()?).ok())
}

/// Adds the remedy, and tells bad input from a failure.
pub fn explain(error: client::Error) -> anyhow::Error {
    match error {
        client::Error::Refused(..) | client::Error::NoPods(_) => BadInput::new(error.to_string()).into(),
        client::Error::Silent(..) | client::Error::Stranger(..) => {
            anyhow::anyhow!("{error}; give its address with --agent, or run `twinat doctor`, which needs no agent")
        }
    }
}

/// Says why the node agent has not programmed a pod.
pub fn not_programmed(pod: &PodSummary) -> String {
    format!("the pod {} is not programmed ({}: {})", pod.pod, pod.reason, pod.message)
}
