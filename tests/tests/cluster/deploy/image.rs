//! The image under crun, with the security settings of the manifests.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::LazyLock;

use twinat_lab::kube::{Image, Task};

use super::*;

static IMAGE: LazyLock<Image> = LazyLock::new(Image::build);

/// As the kubelet does before it starts the next container.
fn wait_for_startup(netns: &Netns, container: &Value, task: &Task) {
    let probe = &container["startupProbe"]["httpGet"];
    let address = SocketAddr::from((Ipv4Addr::LOCALHOST, probe["port"].as_u64().unwrap() as u16));
    wait_until("the startup probe", || {
        assert_eq!(task.parent.exit_status(), None, "the container ended");
        netns.http_get(address, probe["path"].as_str().unwrap()).is_ok_and(|response| response.status == 200)
    });
}

fn confinement(task: &Task) -> [String; 4] {
    ["CapEff", "CapBnd", "NoNewPrivs", "Seccomp"].map(|field| task.container_status(field))
}

#[test]
fn the_sidecars_carry_traffic_with_net_admin_alone() {
    let (cluster, lab) = (Cluster::shared(), Lab::builder().build());
    let (node, proxy) = (Node::new(cluster.clone()), lab.seed().proxy());
    assert_eq!(proxy.who("10.100.23.42"), "seed-end");

    let ends = [
        ("vpn-seed-server", workloads::seed_server(lab.networks()), lab.seed()),
        ("vpn-shoot", workloads::shoot_client(lab.networks()), lab.shoot()),
    ];
    let sidecars = ends.map(|(name, template, end)| {
        let objects = cluster.admit(&cluster.kustomize(name, "Deployment", name, &template));
        let spec = pod_spec(&objects);
        assert_eq!(sidecar(spec)["securityContext"]["readOnlyRootFilesystem"], true);
        let task = IMAGE.start(&node, end, spec, sidecar(spec), &[]);
        wait_for_startup(end, sidecar(spec), &task);
        assert_eq!(confinement(&task), ["0000000000001000", "0000000000001000", "1", "2"]);
        task
    });
    proxy.assert_reaches_shoot("10.100.23.42");
    assert_eq!(lab.seed().client().who("10.100.23.42"), "seed-end");
    // As PID 1 it gets only the signals that it handles.
    assert!(sidecars.iter().all(|task| task.stop(Signal::SIGTERM).success()));
    proxy.assert_reaches_shoot("10.96.0.1");
}

#[test]
fn the_node_agent_carries_traffic_with_the_charts_settings_and_in_cluster_credentials() {
    let (lab, node) = (Lab::builder().build(), Node::new(Cluster::shared()));
    let _pods = [
        node.run_pod("seed", workloads::seed_server(lab.networks()), lab.seed()),
        node.run_pod("shoot", workloads::shoot_client(lab.networks()), lab.shoot()),
    ];
    assert_eq!(lab.seed().proxy().who("10.100.23.42"), "seed-end");

    let agent = IMAGE.start_node_agent(&node.install(&[]));
    agent.wait_ready();
    assert_eq!(confinement(&agent), ["0000000000281000", "0000000000281000", "1", "2"]);
    lab.seed().proxy().assert_reaches_shoot("10.100.23.42");
}

#[test]
fn the_plain_example_joins_two_ends_with_its_own_openvpn_configs() {
    let (cluster, lab) = (Cluster::shared(), Lab::builder().build_without_tunnels());
    let node = Node::new(cluster.clone());
    let ends = [(lab.seed(), "serverAuth"), (lab.shoot(), "clientAuth")].map(|(end, usage)| {
        let folder = Scratch::new();
        let keys = format!(
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN={usage} \
             -addext extendedKeyUsage={usage} -addext keyUsage=digitalSignature,keyCertSign \
             -keyout {0}/keys/tls.key -out {0}/keys/tls.crt",
            folder.path().display()
        );
        ["keys", "config", "twinat"].iter().for_each(|name| fs::create_dir(folder.path().join(name)).unwrap());
        end.run(&keys);
        (end, folder)
    });
    for (own, other) in [(0, 1), (1, 0)] {
        fs::copy(ends[other].1.path().join("keys/tls.crt"), ends[own].1.path().join("keys/ca.crt")).unwrap();
    }
    assert_eq!(lab.seed().proxy().who("10.100.23.42"), "seed-end");

    let _running = ends.each_ref().map(|(end, folder)| {
        let example = repository("deploy/example").join(end.side().name());
        let objects = cluster.admit(&cluster.kubectl(&format!("kustomize {}", example.display())));
        let data = |name: &str| {
            let map = objects.iter().find(|object| object["metadata"]["name"] == name).unwrap();
            map["data"].as_object().unwrap().iter().map(|(key, text)| (key, text.as_str().unwrap()))
        };
        for (map, place) in [("twinat", "twinat"), ("openvpn", "config")] {
            for (file, text) in data(map) {
                fs::write(folder.path().join(place).join(file), text.replace("vpn.example.com", "198.51.100.10"))
                    .unwrap();
            }
        }
        let spec = pod_spec(&objects);
        let mut container = sidecar(spec).clone();
        container["env"] = data("end").map(|(name, value)| json!({"name": name, "value": value})).collect();
        let task = IMAGE.start(&node, end, spec, &container, &[(&folder.path().join("twinat"), "/etc/twinat")]);
        wait_for_startup(end, &container, &task);

        let words = spec["containers"][0]["command"].as_array().unwrap().iter().map(|word| word.as_str().unwrap());
        let line = words.collect::<Vec<_>>().join(" ").replace("/etc/openvpn", folder.path().to_str().unwrap());
        (task, end.spawn(&format!("setpriv --no-new-privs --bounding-set=-all,+net_admin {line}")))
    });
    lab.seed().proxy().wait_for_host("10.100.23.42", "shoot");
    lab.seed().proxy().assert_reaches_shoot("10.96.0.1");
}

#[test]
fn the_image_has_one_program_and_the_licences_of_its_libraries() {
    let root = IMAGE.root();
    assert_eq!(fs::read_dir(root.join("usr/bin")).unwrap().count(), 1);
    let sources = fs::read_to_string(root.join("usr/share/doc/twinat/library-sources")).unwrap();
    assert!(["libnftnl=", "libmnl=", "glibc="].iter().all(|source| sources.contains(source)), "{sources}");
    assert!(fs::read_to_string(root.join("usr/share/doc/libnftnl11/copyright")).unwrap().contains("GPL"));
    assert!(root.join("usr/share/common-licenses/GPL-2").is_file());

    let version = env!("CARGO_PKG_VERSION");
    assert!(read("deploy/chart/Chart.yaml").contains(&format!("appVersion: {version}\n")));
    for file in ["vpn-seed-server", "vpn-shoot", "kube-apiserver"].map(|name| format!("kustomize/{name}/sidecar.yaml"))
    {
        assert!(read(&format!("deploy/{file}")).contains(&format!("image: twinat:{version}\n")), "{file}");
    }
}
