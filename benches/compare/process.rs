//! What Linux tells of a process that the benchmark has started.

use std::time::Duration;

use tokio::process::Child;

use crate::Result;

/// The unit of the times in `/proc/PID/stat`.
const TICK: Duration = Duration::from_millis(10);

pub fn resident_mib(process: &Child) -> Result<f64> {
    status_mib(process, "VmRSS:")
}

pub fn peak_mib(process: &Child) -> Result<f64> {
    status_mib(process, "VmHWM:")
}

/// Of all its threads, in user and kernel mode.
pub fn processor_time(process: &Child) -> Result<Duration> {
    let stat = read(process, "stat")?;
    // The name is the second field, and may hold spaces. The times are the 14th and 15th.
    let after_name = stat.rsplit(") ").next().unwrap_or_default();
    let ticks = after_name.split(' ').skip(11).take(2).map(str::parse::<u32>);
    Ok(TICK * ticks.sum::<std::result::Result<u32, _>>()?)
}

fn status_mib(process: &Child, field: &str) -> Result<f64> {
    let status = read(process, "status")?;
    let kib = status.lines().find_map(|line| line.strip_prefix(field)?.trim().strip_suffix(" kB")).ok_or(field)?;
    Ok(kib.parse::<f64>()? / 1024.0)
}

fn read(process: &Child, file: &str) -> Result<String> {
    Ok(std::fs::read_to_string(format!("/proc/{}/{file}", process.id().ok_or("the process has ended")?))?)
}
