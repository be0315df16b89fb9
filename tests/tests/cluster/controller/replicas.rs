//! Two replicas: one leads, and both serve with certificates that they renew.

use super::*;

fn leads(replica: &Replica) -> bool {
    replica.metrics().count("controller_leader", &[]) == 1
}

#[test]
fn both_serve_through_rotations_and_one_takes_over_from_the_other() {
    let cluster = Cluster::start();
    cluster.define_gardeners_kinds();
    let release =
        cluster.install_controller(&["--set=controller.certificateRotation=4s,controller.shootImagePullSecret=absent"]);
    let mut replicas = vec![release.start(), release.start()];
    let first_bundle = release.bundle();

    // Each connection trusts what the API server is told to trust at that moment.
    wait_for_cluster("the first certificates to go out of use", || {
        for replica in &replicas {
            let mut webhook = replica.connect(&release.bundle()).expect("a trusted certificate");
            assert!(is_injected(&webhook.review("/labelled", "default", &seed_server())));
        }
        assert_eq!(replicas.iter().filter(|replica| leads(replica)).count(), 1);
        replicas.iter().all(|replica| replica.connect(&first_bundle).is_err()).then_some(())
    });

    replicas.retain(|replica| !leads(replica));
    let shoot = cluster.create_shoot("orphan");
    shoot.request("reconcile", None);
    shoot.wait_for_operation("Create", "Succeeded");
    assert!(leads(&replicas[0]));
    assert!(cluster.events(&shoot.namespace)[0].starts_with("PullSecretMissing: the Secret absent"));
    let bundle =
        || shoot.managed_manifests()[0]["webhooks"][0]["clientConfig"]["caBundle"].as_str().unwrap().to_owned();
    let former = bundle();
    wait_for_cluster("the shoot to get the next certificates", || (bundle() != former).then_some(()));
}
