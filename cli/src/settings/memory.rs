//! How much memory this process may use.

use std::{fs, path::Path};

/// Assumed where the system does not say.
const UNKNOWN: u64 = 4 << 30;

/// The lowest of the machine's memory and the limits of this process's cgroups, in bytes.
pub(super) fn limit() -> u64 {
    limit_under(Path::new("/")).unwrap_or(UNKNOWN)
}

fn limit_under(root: &Path) -> Option<u64> {
    let read = |path: &Path| fs::read_to_string(root.join(path)).unwrap_or_default();
    let machine = read(Path::new("proc/meminfo")).lines().find_map(|line| {
        let kib = line.strip_prefix("MemTotal:")?.trim().strip_suffix(" kB")?;
        kib.parse::<u64>().ok()?.checked_mul(1024)
    });
    let mut limits = Vec::from_iter(machine);
    for line in read(Path::new("proc/self/cgroup")).lines() {
        let (mount, file, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("sys/fs/cgroup", "memory.max", group),
            [_, "memory", group] => ("sys/fs/cgroup/memory", "memory.limit_in_bytes", group),
            _ => continue,
        };
        // A parent's limit binds too, and a container may see its own group as the root.
        for group in Path::new(group.trim_start_matches('/')).ancestors() {
            limits.extend(read(&Path::new(mount).join(group).join(file)).trim().parse::<u64>());
        }
    }
    limits.into_iter().min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit_of(files: &[(&str, &str)]) -> Option<u64> {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in [("proc/meminfo", "MemTotal:    8000 kB\n")].iter().chain(files) {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        limit_under(root.path())
    }

    #[test]
    fn the_lowest_limit_above_the_process_counts() {
        assert_eq!(limit_of(&[]), Some(8_192_000));
        let nested = [
            ("proc/self/cgroup", "0::/pod/app\n"),
            ("sys/fs/cgroup/pod/app/memory.max", "max\n"),
            ("sys/fs/cgroup/pod/memory.max", "5000\n"),
            ("sys/fs/cgroup/other/memory.max", "1\n"),
        ];
        assert_eq!(limit_of(&nested), Some(5000));
    }

    #[test]
    fn a_first_version_cgroup_counts_unless_it_is_unlimited() {
        let groups = ("proc/self/cgroup", "5:cpu,cpuacct:/docker/a\n4:memory:/docker/a\n");
        let file = "sys/fs/cgroup/memory/memory.limit_in_bytes";
        assert_eq!(limit_of(&[groups, (file, "7000\n")]), Some(7000));
        assert_eq!(limit_of(&[groups, (file, "9223372036854771712\n")]), Some(8_192_000));
    }
}
