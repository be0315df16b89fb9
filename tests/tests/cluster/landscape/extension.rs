//! One shoot's life with the extension, from the shipped registration to the deletion of its Extension.

use std::cell::Cell;

use twinat_lab::kube::Shoot;

use super::pods::{create_keys, deployment, gardeners_end, visits};
use super::*;

struct Scene<'a> {
    seed: &'a FullCluster,
    shoot_cluster: &'a FullCluster,
    shoot: Shoot,
    /// The visits to the seed's own host that did not come from the proxy.
    controls: Cell<usize>,
}

#[test]
fn the_extension_brings_twinat_to_both_ends_watches_it_and_takes_it_away() {
    let turn = Turn::take();
    let scene = Scene::new(turn.clusters());
    let originals = scene.wait_for_vpn([false, false]);

    scene.turn_on();
    scene.lose_the_shoot_end();
    scene.restart_the_pods_without_a_webhook();
    scene.give_the_shoot_an_image_that_it_cannot_pull();

    scene.shoot.delete_extension();
    scene.shoot.finalize_resources(scene.shoot_cluster);
    wait_for_cluster("the Extension to go", || scene.shoot.extension().is_null().then_some(()));
    for (now, before) in scene.wait_for_vpn([false, false]).iter().zip(&originals) {
        for part in ["/spec", "/metadata/labels", "/metadata/annotations"] {
            assert_eq!(now.pointer(part), before.pointer(part));
        }
    }
    assert_eq!(scene.shoot.twinats_objects(), [""; 0]);
    let kinds = "serviceaccounts,secrets,roles,rolebindings,mutatingwebhookconfigurations";
    assert!(!scene.shoot_cluster.kubectl(&format!("get -n kube-system {kinds} -o name")).contains("twinat"));
    assert_eq!(visits(scene.seed), scene.controls.get(), "the proxy reached the seed's own host");

    uninstall(scene.seed);
    wait_for_cluster("the seed's webhook to go", || {
        scene.seed.list("mutatingwebhookconfigurations").is_empty().then_some(())
    });
    delete_workloads(scene.seed, &scene.shoot.namespace);
    delete_workloads(scene.shoot_cluster, "kube-system");
}

impl<'a> Scene<'a> {
    fn new((seed, shoot_cluster): (&'a FullCluster, &'a FullCluster)) -> Self {
        seed.define_gardeners_kinds();
        let shoot = seed.create_shoot("a");
        create_keys([(seed, &shoot.namespace), (shoot_cluster, "kube-system")]);
        seed.expose(&shoot.namespace, json!({"app": "vpn-seed-server"}), BALANCER, 1194, 1194);
        seed.apply([deployment(&shoot.namespace, "vpn-seed-server", 1, gardeners_end(Side::Seed))]);
        shoot_cluster.apply([deployment("kube-system", "vpn-shoot", 1, gardeners_end(Side::Shoot))]);
        Scene { controls: visits(seed).into(), seed, shoot_cluster, shoot }
    }

    /// Installs the chart as gardenlet does: with the registration's values, and its own.
    fn install(&self, more: &[&str]) {
        let registration = std::fs::read_to_string(repository("deploy/gardener/extension.yaml")).unwrap();
        let mut values =
            serde_saphyr::from_str::<Value>(&registration).unwrap()["spec"]["deployment"]["extension"]["values"].take();
        let class = json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": values["priorityClassName"]}, "value": 1});
        self.seed.apply([class]);
        values["gardener"] = json!({"version": "v1.150.0", "seed": {"name": "lab"}});
        // Under Gardener the shoot's API server runs in the seed, so each finds the other by its Service's name.
        values["hostAliases"] = json!([{"ip": self.shoot_cluster.address(), "hostnames": [format!("kube-apiserver.{}.svc", self.shoot.namespace)]}]);
        self.shoot_cluster.set_host_name(BALANCER, "twinat-controller.twinat.svc");
        let folder = Scratch::new();
        let file = format!("--values={}", folder.write("values.json", values.to_string()).display());
        install(self.seed, &[&[&*file, "--set=controller.healthInterval=1s"], more].concat());
        self.seed.expose("twinat", json!({"app.kubernetes.io/name": "twinat-controller"}), BALANCER, 443, 9443);
        self.seed.kubectl("rollout status -n twinat deployment twinat-controller");
    }

    /// Waits until each end has twinat or not, and the proxy reaches the shoot. Returns the two pods.
    #[track_caller]
    fn wait_for_vpn(&self, with_twinat: [bool; 2]) -> [Value; 2] {
        let ends = [
            (self.seed, &*self.shoot.namespace, "app=vpn-seed-server"),
            (self.shoot_cluster, "kube-system", "app=vpn-shoot"),
        ];
        let pods = [0, 1].map(|end| {
            let (cluster, namespace, selector) = ends[end];
            cluster.wait_for_pods(namespace, selector, 1, |pod| has_twinat(pod) == with_twinat[end]).remove(0)
        });
        let who = |container| who(self.seed, &self.shoot.namespace, name_of(&pods[0]), container);
        assert_eq!(wait_for_cluster("an answer to the proxy", || who("envoy-proxy")), "shoot");
        assert_eq!(who("vpn-seed-server").as_deref(), Some("seed"));
        self.controls.set(self.controls.get() + 1);
        pods
    }

    #[track_caller]
    fn wait_for_event(&self, start: &str) -> String {
        wait_for_cluster(start, || {
            self.seed.events(&self.shoot.namespace).into_iter().find(|event| event.starts_with(start))
        })
    }

    fn turn_on(&self) {
        self.install(&[]);
        self.shoot
            .set_manifest(json!({"status": {"constraints": [{"status": "False", "reason": "ProblematicWebhooks"}]}}));
        self.shoot.request("reconcile", None);
        self.shoot.wait_for_operation("Create", "Succeeded");
        self.shoot.manage_resources(self.shoot_cluster);
        assert!(self.wait_for_event("PodNotReplaced").contains("a webhook in the shoot"));
        self.wait_for_vpn([true, false]);
        self.shoot.set_manifest(json!({}));
        self.shoot.wait_for_health("True", "EndsAgree");
        let [server, client] = self.wait_for_vpn([true, true]);
        assert_eq!(
            client.to_string().matches("\"privileged\"").count(),
            1,
            "only vpn2's own init container is privileged"
        );

        let in_the_sidecar = format!("exec -n {} {} -c twinat -- twinat", self.shoot.namespace, name_of(&server));
        assert_eq!(self.seed.json(&format!("{in_the_sidecar} status"))["peer"]["state"], "agree");
        assert!(self.seed.kubectl(&format!("{in_the_sidecar} flows")).contains("244.0.23.42"));
        let of_the_client = format!("exec -n kube-system {} -c twinat -- twinat status", name_of(&client));
        let fast_path = self.shoot_cluster.json(&of_the_client)["fast_path"].take();
        assert_eq!(fast_path["active"], true, "{fast_path}");
        let [of_the_seed, of_the_shoot] = [self.seed, self.shoot_cluster].map(|cluster| {
            let rows = wait_for_cluster("a healthy fleet", || {
                Some(cluster.twinat("fleet -o json")).filter(Outcome::succeeded)
            });
            let rows = rows.stdout.parse::<Value>().unwrap()["rows"].take();
            assert_eq!((items(&rows).count(), &rows[0]["version"]), (1, &json!(env!("CARGO_PKG_VERSION"))), "{rows}");
            rows[0].clone()
        });
        assert_eq!((&of_the_seed["name"], &of_the_seed["peer"]), (&json!(self.shoot.namespace), &json!("agree")));
        assert_eq!((&of_the_shoot["kind"], &of_the_shoot["plan_id"]), (&json!("pod"), &of_the_seed["plan_id"]));
    }

    fn lose_the_shoot_end(&self) {
        self.shoot_cluster.kubectl("scale -n kube-system deployment vpn-shoot --replicas=0");
        assert!(self.shoot.wait_for_health("False", "PeerLost").contains("the shoot end is unreachable"));
        self.wait_for_event("PeerLost");
        assert_eq!(self.seed.twinat("fleet").code, Some(1));

        let mut other = gardeners_end(Side::Shoot);
        other["metadata"]["annotations"] = json!({"twinat/config": "shoot-nodes: 10.251.0.0/22"});
        self.shoot_cluster.apply([deployment("kube-system", "vpn-shoot", 1, other)]);
        assert!(self.shoot.wait_for_health("False", "PlanMismatch").contains("10.251.0.0/22"));
        self.shoot_cluster.apply([deployment("kube-system", "vpn-shoot", 1, gardeners_end(Side::Shoot))]);
        self.shoot.wait_for_health("True", "EndsAgree");
    }

    fn restart_the_pods_without_a_webhook(&self) {
        scale_controller(self.seed, 0);
        self.seed.kubectl(&format!("delete -n {} pods --all --wait=false", self.shoot.namespace));
        self.shoot_cluster.kubectl("delete -n kube-system pods --all --wait=false");
        self.wait_for_vpn([false, false]);
        scale_controller(self.seed, 2);
        self.wait_for_vpn([true, true]);
    }

    fn give_the_shoot_an_image_that_it_cannot_pull(&self) {
        // Nothing listens there, in the shoot's own sealed node.
        self.install(&["--set=controller.shootImage=127.0.0.1:9/twinat:1,controller.fallbackAfter=20s"]);
        wait_for_cluster("the former replicas to go", || (self.seed.list("-n twinat pods").len() == 2).then_some(()));
        self.shoot.request("reconcile", None);
        assert!(self.wait_for_event("FellBack: the shoot end").contains("ImagePull"));
        self.wait_for_vpn([true, false]);
        self.shoot.wait_for_health("True", "FellBack");

        self.install(&[]);
        self.wait_for_vpn([true, true]);
    }
}
