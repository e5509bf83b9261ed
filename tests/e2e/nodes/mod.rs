//! Tests on real Nodes, which `scripts/test-nodes` runs. They share one cluster, with a namespace each.

/// Runs each `async fn(&World)` beside the others.
macro_rules! on_nodes {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[tokio::test]
            #[ignore = "needs real Nodes: run scripts/test-nodes"]
            async fn nodes() {
                let _turn = crate::support::MACHINE.read().await;
                let w = crate::support::World::real().await;
                super::$name(&w).await;
                w.clear().await;
            }
        }
    )*};
}

mod calls;
mod causes;
mod changes;
mod chart;
mod clocks;
mod crashes;
mod logs;
mod messages;
mod outside;
mod patience;
mod probes;
mod programs;
mod reach;
mod reach_guards;
mod releases;
mod risks;
mod routes;
mod routing;
mod secrets;
mod stopped_kubelet;
mod support;
mod verdicts;
