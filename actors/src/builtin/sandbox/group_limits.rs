//! Enforces limits on a whole process group. The kernel's limits either apply per process or do not apply to root.

use std::time::Duration;

pub(super) const MAX_TASKS: u64 = 128;
pub(super) const MAX_MEMORY_BYTES: u64 = 512 * 1024 * 1024;
const CHECK_INTERVAL: Duration = Duration::from_millis(50);

/// Parses a `/proc/PID/stat` line into thread and resident page counts. Returns `None` for a process outside `group`.
fn usage(stat: &str, group: i32) -> Option<(u64, u64)> {
    let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
    (fields.get(2)?.parse() == Ok(group)).then_some((fields.get(17)?.parse().ok()?, fields.get(21)?.parse().ok()?))
}

fn exceeded_limit(group: i32) -> Option<String> {
    let (mut tasks, mut pages) = (0, 0);
    let processes = std::fs::read_dir("/proc")
        .ok()?
        .flatten()
        .filter(|entry| entry.file_name().as_encoded_bytes()[0].is_ascii_digit());
    // A process can give itself a name that is not UTF-8.
    for stat in processes.flat_map(|process| std::fs::read(process.path().join("stat"))) {
        let (threads, resident) = usage(&String::from_utf8_lossy(&stat), group).unwrap_or_default();
        (tasks, pages) = (tasks + threads, pages + resident);
        if tasks > MAX_TASKS {
            return Some(format!("it had more than {MAX_TASKS} processes and threads"));
        }
    }
    (pages * rustix::param::page_size() as u64 > MAX_MEMORY_BYTES).then(out_of_memory)
}

pub(super) fn out_of_memory() -> String {
    format!("it passed the memory limit of {} MiB", MAX_MEMORY_BYTES >> 20)
}

/// Waits until the group exceeds a limit, and returns the reason. Never completes if there is no group.
pub(super) async fn exceeded(group: Option<i32>) -> String {
    let Some(group) = group else { return std::future::pending().await };
    loop {
        tokio::time::sleep(CHECK_INTERVAL).await;
        if let Ok(Some(why)) = tokio::task::spawn_blocking(move || exceeded_limit(group)).await {
            return why;
        }
    }
}
