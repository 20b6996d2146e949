//! The seccomp filter. It blocks what namespaces and read-only mounts still allow.

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum JailedProcess {
    /// The script has its own PID namespace and may not start processes.
    Script,
    /// A command can see the machine's processes, so the filter must stop it from affecting them.
    Command,
    /// A confined server has its own PID namespace, may start processes, and reaches the proxy over TCP.
    Server,
}

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
pub(crate) fn compile(_: JailedProcess) -> Result<Vec<u8>, String> {
    Err("it needs Linux on x86-64 or ARM64".into())
}

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
pub(crate) fn apply(process: JailedProcess) -> Result<(), String> {
    compile(process).map(drop)
}

/// Puts the filter on this thread, and on whatever it executes.
#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
pub(crate) fn apply(process: JailedProcess) -> Result<(), String> {
    let program = linux::program(process).map_err(|error| error.to_string())?;
    seccompiler::apply_filter(&program).map_err(|error| error.to_string())
}

#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
pub(crate) fn compile(process: JailedProcess) -> Result<Vec<u8>, String> {
    let instructions =
        linux::program(process).map_err(|error| format!("its seccomp filter cannot be built: {error}"))?;
    let bytes = |step: &seccompiler::sock_filter| {
        [&step.code.to_ne_bytes()[..], &[step.jt, step.jf], &step.k.to_ne_bytes()].concat()
    };
    Ok(instructions.iter().flat_map(bytes).collect())
}

#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
mod linux {
    use std::collections::BTreeMap;

    use libc::*;
    use seccompiler::SeccompCmpOp::{Eq, MaskedEq, Ne};
    use seccompiler::{
        BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter, SeccompRule,
    };

    use super::JailedProcess;

    #[rustfmt::skip]
    const DENIED_TO_ALL: &[c_long] = &[
        SYS_mount, SYS_umount2, SYS_pivot_root, SYS_chroot, SYS_unshare, SYS_setns, SYS_open_by_handle_at,
        SYS_ptrace, SYS_process_vm_readv, SYS_process_vm_writev, SYS_kcmp,
        SYS_keyctl, SYS_add_key, SYS_request_key, SYS_bpf, SYS_perf_event_open, SYS_userfaultfd, SYS_fanotify_init,
    ];
    #[rustfmt::skip]
    const DENIED_TO_SCRIPTS: &[c_long] = &[
        // A read-only mount does not stop a connection to a Unix socket on it.
        SYS_socket, SYS_connect, SYS_bind, SYS_listen,
        // These allocate memory that the address space limit does not count.
        SYS_memfd_create, SYS_shmget, SYS_msgget, SYS_semget, SYS_mq_open,
        // Every process must stay in the process group that is killed at the end.
        SYS_setsid, SYS_setpgid,
        SYS_kill, SYS_setpriority, SYS_ioprio_set, SYS_sched_setaffinity, SYS_sched_setparam, SYS_sched_setscheduler, SYS_sched_setattr,
        SYS_migrate_pages, SYS_move_pages, SYS_tkill, SYS_tgkill, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo,
    ];
    #[cfg(target_arch = "x86_64")]
    const FORKS: &[c_long] = &[SYS_fork, SYS_vfork];
    #[cfg(target_arch = "aarch64")]
    const FORKS: &[c_long] = &[];
    const F_SETOWN_EX: c_int = 15;
    const SOCKET_TYPE: u64 = 0xf;
    /// These ioctls inject input into a terminal or direct a signal at another process.
    const DENIED_IOCTLS: [u64; 4] = [0x5412, 0x541c, 0x8901, 0x8902];

    pub fn program(process: JailedProcess) -> Result<BpfProgram, BackendError> {
        let when = |argument, test, value| {
            SeccompRule::new(vec![SeccompCondition::new(argument, SeccompCmpArgLen::Dword, test, value)?])
        };
        let mut refused: BTreeMap<_, _> = DENIED_TO_ALL.iter().map(|call| (*call, Vec::new())).collect();
        if process == JailedProcess::Server {
            // The network namespace holds these three families in. It does not hold a Unix socket that has a path.
            let other = [AF_INET, AF_INET6, AF_NETLINK]
                .map(|family| SeccompCondition::new(0, SeccompCmpArgLen::Dword, Ne, family as u64));
            refused.insert(SYS_socket, vec![SeccompRule::new(other.into_iter().collect::<Result<_, _>>()?)?]);
        } else {
            refused.extend(DENIED_TO_SCRIPTS.iter().map(|call| (*call, Vec::new())));
            refused.insert(SYS_prlimit64, vec![when(0, Ne, 0)?]);
        }
        // A datagram socket could send to any address, so only a stream pair is allowed.
        let datagrams = [SOCK_DGRAM, SOCK_RAW].map(|kind| when(1, MaskedEq(SOCKET_TYPE), kind as u64));
        refused.insert(
            SYS_socketpair,
            datagrams.into_iter().chain([when(0, Ne, AF_UNIX as u64)]).collect::<Result<_, _>>()?,
        );
        refused.insert(SYS_fcntl, vec![when(1, Eq, F_SETOWN as u64)?, when(1, Eq, F_SETOWN_EX as u64)?]);
        refused.insert(SYS_ioctl, DENIED_IOCTLS.iter().map(|request| when(1, Eq, *request)).collect::<Result<_, _>>()?);
        let mut clones = vec![when(0, MaskedEq(CLONE_NEWUSER as u64), CLONE_NEWUSER as u64)?];
        if process == JailedProcess::Script {
            clones.push(when(0, MaskedEq(CLONE_THREAD as u64), 0)?);
            refused.extend(FORKS.iter().map(|call| (*call, Vec::new())));
        }
        refused.insert(SYS_clone, clones);
        let filter = SeccompFilter::new(
            refused,
            SeccompAction::Allow,
            SeccompAction::Errno(EPERM as u32),
            std::env::consts::ARCH.try_into()?,
        )?;
        Ok(without_newer_calls().into_iter().chain(BpfProgram::try_from(filter)?).collect())
    }

    /// Returns `ENOSYS` for every system call added after Linux 5.0, except Landlock's. The C library falls back to
    /// older calls, so io_uring, clone3, the x32 numbers and future calls need no rules of their own.
    fn without_newer_calls() -> [seccompiler::sock_filter; 5] {
        let step = |code: u32, k: c_long, jt, jf| seccompiler::sock_filter { code: code as u16, jt, jf, k: k as u32 };
        let at_least = BPF_JMP | BPF_JGE | BPF_K;
        [
            step(BPF_LD | BPF_W | BPF_ABS, 0, 0, 0),
            step(at_least, SYS_pidfd_send_signal, 0, 3),
            step(at_least, SYS_landlock_create_ruleset, 0, 1),
            step(at_least, SYS_landlock_restrict_self + 1, 0, 1),
            step(BPF_RET | BPF_K, (SECCOMP_RET_ERRNO | ENOSYS as u32).into(), 0, 0),
        ]
    }
}
