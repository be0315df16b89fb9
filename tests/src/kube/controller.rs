//! `twinat controller` beside a plain [`Cluster`], with the arguments and the service account that the chart gives it.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde_json::{Value, json};

use super::gardener::decode;
use super::{Cluster, strings};
use crate::{Metrics, Netns, Process, Response, Scratch, patience, twinat_binary, wait_for, wait_until};

const NAME: &str = "twinat-controller";

/// The chart with `controller.enabled`, installed in the namespace `twinat`.
pub struct ControllerRelease {
    cluster: Cluster,
    args: Vec<String>,
    folder: Scratch,
}

/// One running controller. Dropping it is a SIGKILL.
pub struct Replica {
    /// It has the log.
    pub process: Process,
    netns: Netns,
}

/// One TLS connection to a replica, as an API server would open it.
pub struct Webhook(BufReader<StreamOwned<ClientConnection, TcpStream>>);

impl Cluster {
    /// Installs or upgrades the release. `args` are helm's.
    #[track_caller]
    pub fn install_controller(&self, args: &[&str]) -> ControllerRelease {
        let install = "upgrade --install twinat . -n twinat --create-namespace --set=controller.enabled=true,daemonSet.enabled=false";
        self.helm(install.split(' ').chain(args.iter().copied())).success();
        let deployment = self.json(&format!("get -n twinat deployment {NAME}"));
        let args =
            strings(&deployment["spec"]["template"]["spec"]["containers"][0]["args"]).map(String::from).collect();
        let folder = Scratch::new();
        folder.write("kubeconfig", self.kubeconfig(self.kubectl(&format!("create token -n twinat {NAME}")).trim()));
        ControllerRelease { cluster: self.clone(), args, folder }
    }
}

impl ControllerRelease {
    /// Starts a replica, and waits until it is ready.
    #[track_caller]
    pub fn start(&self) -> Replica {
        let netns = Netns::new("controller");
        self.cluster.attach(&netns);
        let mut command = netns.command(twinat_binary());
        command.args(&self.args).env("KUBECONFIG", self.folder.path().join("kubeconfig"));
        let replica = Replica { process: Process::spawn("twinat controller", command), netns };
        wait_until("the controller to be ready", || {
            assert_eq!(replica.process.exit_status(), None, "the controller has ended");
            replica.get("/readyz").is_some()
        });
        replica
    }

    /// The PEM that the webhook configuration for labelled pods tells the API server to trust.
    #[track_caller]
    pub fn bundle(&self) -> Vec<u8> {
        wait_for("the webhook's certificates", || {
            let configuration = self.cluster.json(&format!("get mutatingwebhookconfiguration {NAME}"));
            configuration.pointer("/webhooks/0/clientConfig/caBundle").map(decode)
        })
    }
}

impl Replica {
    /// Scrapes `/metrics`.
    #[track_caller]
    pub fn metrics(&self) -> Metrics {
        Metrics { text: self.get("/metrics").expect("scraping the controller") }
    }

    /// Fails unless its certificate is in `bundle`, and has the Service's name.
    pub fn connect(&self, bundle: &[u8]) -> io::Result<Webhook> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(bundle).flatten());
        #[expect(deprecated, reason = "the controller uses ring too")]
        let builder = ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let config =
            builder.with_safe_default_protocol_versions().expect("ring has them").with_root_certificates(roots);
        let name = format!("{NAME}.twinat.svc").try_into().expect("a valid name");
        let mut tls = ClientConnection::new(Arc::new(config.with_no_client_auth()), name).map_err(io::Error::other)?;
        let mut stream = self.netns.enter(|| TcpStream::connect((Ipv4Addr::LOCALHOST, 9443)))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(patience()))?;
        tls.complete_io(&mut stream)?;
        Ok(Webhook(BufReader::new(StreamOwned::new(tls, stream))))
    }

    fn get(&self, path: &str) -> Option<String> {
        let response = self.netns.http_get(SocketAddr::from((Ipv4Addr::LOCALHOST, 9470)), path);
        response.ok().filter(|response| response.status == 200).map(|response| response.body)
    }
}

impl Webhook {
    /// Asks about the creation of a pod. Returns the review's `response`, with the patch decoded.
    #[track_caller]
    pub fn review(&mut self, path: &str, namespace: &str, template: &Value) -> Value {
        let mut pod = template.clone();
        (pod["apiVersion"], pod["kind"]) = ("v1".into(), "Pod".into());
        let request = json!({
            "uid": "1", "namespace": namespace, "operation": "CREATE", "userInfo": {}, "object": pod,
            "kind": {"group": "", "version": "v1", "kind": "Pod"}, "resource": {"group": "", "version": "v1", "resource": "pods"},
        });
        let body =
            json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}).to_string();
        let answer = self.post(path, body.len(), &body);
        assert_eq!(answer.status, 200, "{}", answer.body);
        let mut response = answer.body.parse::<Value>().expect("JSON")["response"].take();
        if let Some(patch) = response.get_mut("patch") {
            *patch = serde_json::from_slice(&decode(patch)).expect("a JSON patch");
        }
        response
    }

    /// Sends `body`, and says that it has `length` bytes.
    #[track_caller]
    pub fn post(&mut self, path: &str, length: usize, body: &str) -> Response {
        let request = format!("POST {path} HTTP/1.1\r\nHost: {NAME}\r\nContent-Length: {length}\r\n\r\n{body}");
        self.0.get_mut().write_all(request.as_bytes()).expect("sending a request");
        let lines = self.0.by_ref().lines().map(|line| line.expect("reading an answer"));
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let length = head
            .iter()
            .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok())
            .expect("an answer with a length");
        let mut body = String::new();
        self.0.by_ref().take(length).read_to_string(&mut body).expect("reading an answer");
        let status = head[0].split(' ').nth(1).and_then(|code| code.parse().ok()).expect("a status line");
        Response { status, head: head.join("\n"), body }
    }
}
