use std::time::Duration;

use futures::future::join_all;
use tokio::time::sleep;

use super::*;

const SECOND: Duration = Duration::from_secs(1);

fn take_all(shares: &Arc<Shares>, tenant: &str) -> Vec<Lease> {
    std::iter::from_fn(|| shares.try_take(&Tenant::new(tenant), 1).ok()).collect()
}

#[test]
fn one_tenant_alone_has_most_and_there_is_always_some_left_for_another() {
    let shares = Shares::new(720, 8);
    let held = ["a", "b", "c"].map(|tenant| take_all(&shares, tenant));
    assert_eq!((held.each_ref().map(Vec::len), shares.largest_share()), ([640, 71, 8], 640));
    drop(held);
    let ledger = shares.ledger.lock();
    assert_eq!((ledger.used, ledger.accounts.len()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn what_is_given_back_goes_to_the_tenant_that_holds_least_and_to_work_that_has_begun() {
    let shares = Shares::new(1, 1);
    let order = Mutex::new(String::new());
    let work = async |tenant: &str, name: char, is_new: bool| {
        let _lease = shares.take(&Tenant::new(tenant), is_new.then(|| Instant::now() + 60 * SECOND)).await.unwrap();
        order.lock().push(name);
        sleep(SECOND).await;
    };
    join_all([
        work("a", '1', true),
        work("a", '2', true),
        work("a", '3', true),
        work("a", 'B', false),
        work("b", 'x', true),
        work("b", 'y', true),
    ])
    .await;
    let order = order.into_inner();
    assert!(["1Bx2y3", "1xBy23"].contains(&order.as_str()), "{order}");
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_leaves_costs_nothing() {
    let (shares, tenant) = (Shares::new(1, 1), Tenant::new("a"));
    let held = shares.take(&tenant, None).await.unwrap();
    assert!(tokio::time::timeout(SECOND, shares.take(&tenant, None)).await.is_err());
    drop(held);
    let ledger = shares.ledger.lock();
    assert_eq!((ledger.waiting, ledger.accounts.len()), (0, 0));
}

/// Calls of two requests, each half a second long, with four seconds to live. 64 slots can serve 64 a second.
#[tokio::test(start_paused = true)]
async fn under_overload_what_can_be_served_is_and_the_rest_is_refused_at_once() {
    for times in [2, 4] {
        let (shares, tenant) = (Shares::new(72, 8), Tenant::new("a"));
        let call = async |n: u32| {
            sleep(SECOND * n / (64 * times)).await;
            let started = Instant::now();
            for latest_start in [Some(started + 2 * SECOND), None] {
                let _slot = shares.take(&tenant, latest_start).await.map_err(|_| started.elapsed())?;
                sleep(SECOND / 2).await;
            }
            Ok::<_, Duration>(started.elapsed())
        };
        let results = join_all((0..64 * times * 10).map(call)).await;
        let served: Vec<_> = results.iter().filter_map(|result| result.ok()).collect();
        assert!(
            served.len() >= 640 && served.iter().all(|&took| took < 4 * SECOND),
            "{times}x: {} served",
            served.len()
        );
        let refused: Vec<_> = results.iter().filter_map(|result| result.err()).collect();
        assert!(refused.iter().all(|&took| took <= 2 * SECOND + SECOND / 2));
        assert!(refused.iter().filter(|took| took.is_zero()).count() * 2 > refused.len(), "{times}x");
    }
}
