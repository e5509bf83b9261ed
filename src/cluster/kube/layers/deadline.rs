//! Ends a request at its call's deadline, wherever it is waiting.

use tokio::time::timeout_at;

use super::{Failure, Next, Outcome, Request, purpose};

pub async fn enforce<B: 'static>((): (), request: Request, next: Next<B>) -> Outcome<B> {
    let purpose = purpose(&request)?;
    let too_late = Failure::Deadline { may_take_effect: purpose.has_effect };
    if purpose.call.remaining().is_zero() {
        return Err(too_late);
    }
    timeout_at(purpose.call.deadline, next.run(request)).await.map_err(|_| too_late)?
}
