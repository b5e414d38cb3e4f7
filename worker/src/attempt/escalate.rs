//! A build that does not fit goes back to the queue, for a larger pool.

use stackturn_core::pools::{Bytes, Placement, out_of_memory};
use stackturn_pipeline::{
    build::OutOfMemory,
    deploy::{Conclusion, Observer},
};

use super::Attempt;

impl Attempt<'_> {
    pub(super) fn larger_pool(&self) -> Option<&str> {
        let above = self.worker.pools.above(&self.run.placement.pool);
        above.filter(|_| self.run.settings.pool.is_none()).map(|pool| pool.name.as_str())
    }

    pub(super) async fn move_up(&self, lack: &OutOfMemory) {
        let from = &self.run.placement.pool;
        let pools = &self.worker.pools;
        let Some(next) = self.larger_pool() else {
            return self
                .record(&Conclusion::from_error(&out_of_memory(lack.package.as_deref(), lack.reached, from).into()))
                .await;
        };
        let what = lack.package.as_ref().map_or("its build".into(), |package| format!("`{package}`"));
        let mut placement = Placement { pool: next.to_owned(), ..self.run.placement.clone() };
        if lack.predicted {
            let fitting = pools.fitting(lack.reached).unwrap_or(pools.largest());
            placement.pool = if fitting.name == *from { next.to_owned() } else { fitting.name.clone() };
            placement.reason = Some(format!("{what} needs about {} to compile", lack.reached));
        } else {
            placement.outgrew = pools.get(from).ok().and_then(|pool| pool.memory).or(Some(Bytes(lack.reached.0)));
            placement.reason = Some(format!("{what} ran out of memory at {} on `{from}`", lack.reached));
        }
        self.log.sink()(&format!(
            "Moving to the pool {}: {}.",
            placement.pool,
            placement.reason.as_deref().unwrap_or_default()
        ));
        self.requeue(|run| run.placement = placement.clone()).await;
    }
}
