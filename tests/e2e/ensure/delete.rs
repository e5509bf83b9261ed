//! DeleteService.

use svcops::pb::{self, Outcome::*};
use tonic::{Code, Status};

use crate::support::*;

on_both!(
    deleting_twice_is_a_success,
    someone_elses_service_needs_force,
    a_wrong_uid_or_a_dry_run_deletes_nothing,
    a_held_service_is_terminating_until_it_goes,
    foreground_deletion_can_be_waited_for,
);

async fn delete(w: &World, edit: impl FnOnce(&mut pb::DeleteServiceRequest)) -> Result<pb::ServiceResult, Status> {
    let mut request = pb::DeleteServiceRequest {
        namespace: w.ns.clone(),
        name: "web".into(),
        app: "web".into(),
        ..Default::default()
    };
    edit(&mut request);
    Ok(w.client().delete_service(request).await?.into_inner().result.unwrap())
}

async fn deleting_twice_is_a_success(w: World) {
    w.ensure(web("ClusterIP")).await;
    assert_eq!((delete(&w, |_| ()).await.unwrap().outcome(), w.read("web").await), (Deleted, None));
    assert_eq!(delete(&w, |_| ()).await.unwrap().outcome(), Absent);
}

async fn someone_elses_service_needs_force(w: World) {
    w.insert("web", "svcops/app=db").await;
    refused(delete(&w, |_| ()).await, Code::FailedPrecondition, "NOT_OWNED", "force");
    refused(delete(&w, |r| r.app.clear()).await, Code::FailedPrecondition, "NOT_OWNED", "app \"db\"");
    assert_eq!(delete(&w, |r| r.force = true).await.unwrap().outcome(), Deleted);
}

async fn a_wrong_uid_or_a_dry_run_deletes_nothing(w: World) {
    let uid = w.ensure(web("ClusterIP")).await.live().uid.clone();
    refused(delete(&w, |r| r.uid = "other".into()).await, Code::FailedPrecondition, "UID_MISMATCH", &uid);
    bad_field(delete(&w, |r| r.propagation_policy = "foreground".into()).await, "propagation_policy");
    assert_eq!(delete(&w, |r| r.dry_run = true).await.unwrap().outcome(), Deleted);
    assert_eq!(delete(&w, |r| r.uid = uid).await.unwrap().outcome(), Deleted);
}

async fn a_held_service_is_terminating_until_it_goes(w: World) {
    w.ensure(web("ClusterIP")).await;
    w.hold("web", true).await;
    for wait in [0.0, 0.2] {
        let result = delete(&w, |r| r.wait = seconds(wait)).await.unwrap();
        assert_eq!((result.outcome(), result.live().terminating), (Terminating, true));
        assert_eq!(result.live().finalizers, ["example.com/hold"]);
    }
    let release = async {
        w.until_waiting(1).await;
        w.hold("web", false).await;
    };
    assert_eq!(tokio::join!(delete(&w, |r| r.wait = seconds(60.0)), release).0.unwrap().outcome(), Deleted);
}

async fn foreground_deletion_can_be_waited_for(w: World) {
    w.ensure(web("ClusterIP")).await;
    let result = delete(&w, |r| (r.propagation_policy, r.wait) = ("Foreground".into(), seconds(60.0))).await.unwrap();
    assert_eq!((result.outcome(), w.read("web").await), (Deleted, None));
}
