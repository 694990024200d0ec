//! A run's private network: a network namespace with only loopback. Its commands can reach each other there, and
//! nothing else. Landlock could not do this, because it filters ports and not addresses.

#[cfg(target_os = "linux")]
pub(crate) use linux::PrivateNetwork;

/// This system has no network namespaces, so there is no value of this type.
#[cfg(not(target_os = "linux"))]
pub(crate) enum PrivateNetwork {}

#[cfg(not(target_os = "linux"))]
impl PrivateNetwork {
    pub(crate) fn create() -> std::io::Result<PrivateNetwork> {
        Err(std::io::Error::other("only Linux has network namespaces"))
    }

    pub(crate) fn join(&self, _: &mut tokio::process::Command) {}
}

#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "a namespace can be made or joined only between fork and exec")]
mod linux {
    use std::ffi::CStr;
    use std::fs::File;
    use std::io;
    use std::os::fd::AsRawFd;
    use std::os::unix::process::CommandExt;
    use std::process::{Command, Stdio};
    use std::sync::Arc;

    /// The namespaces last as long as these files are open, or a process is in them.
    #[derive(Clone)]
    pub(crate) struct PrivateNetwork {
        /// The user namespace that owns the network, unless this process could make one with its own rights.
        user: Option<Arc<File>>,
        network: Arc<File>,
    }

    impl PrivateNetwork {
        /// Root tries first without a user namespace, in which it would lose its access to other users' files.
        pub(crate) fn create() -> io::Result<PrivateNetwork> {
            if rustix::process::geteuid().is_root()
                && let Ok(network) = PrivateNetwork::create_with(false)
            {
                return Ok(network);
            }
            PrivateNetwork::create_with(true)
        }

        /// A short-lived process makes the namespaces, because one with several threads may not.
        fn create_with(has_user_namespace: bool) -> io::Result<PrivateNetwork> {
            let user_map = format!("{0} {0} 1", rustix::process::geteuid().as_raw());
            let group_map = format!("{0} {0} 1", rustix::process::getegid().as_raw());
            let set_up = move || {
                let user_flag = if has_user_namespace { libc::CLONE_NEWUSER } else { 0 };
                // SAFETY: the call takes no pointer.
                check(unsafe { libc::unshare(user_flag | libc::CLONE_NEWNET) })?;
                if has_user_namespace {
                    write_setting(c"/proc/self/setgroups", "deny")?;
                    write_setting(c"/proc/self/uid_map", &user_map)?;
                    write_setting(c"/proc/self/gid_map", &group_map)?;
                }
                bring_loopback_up()
            };
            let mut command = Command::new("/bin/sh");
            command.args(["-c", "read _"]).env_clear().stdin(Stdio::piped());
            // SAFETY: `set_up` makes only system calls. It neither allocates nor takes a lock.
            let mut holder = unsafe { command.pre_exec(set_up) }.spawn()?;
            let open = |kind: &str| File::open(format!("/proc/{}/ns/{kind}", holder.id())).map(Arc::new);
            let user = has_user_namespace.then(|| open("user")).transpose();
            let network = open("net");
            // Waiting closes its input, which ends it.
            holder.wait()?;
            Ok(PrivateNetwork { user: user?, network: network? })
        }

        /// Whether its commands have no rights over this machine's other networks, even as root.
        pub(crate) fn is_unprivileged(&self) -> bool {
            self.user.is_some()
        }

        pub(crate) fn join(&self, command: &mut tokio::process::Command) {
            let PrivateNetwork { user, network } = self.clone();
            let enter = move || {
                for namespace in user.iter().chain([&network]) {
                    // SAFETY: the call takes no pointer, and the file is open.
                    check(unsafe { libc::setns(namespace.as_raw_fd(), 0) })?;
                }
                Ok(())
            };
            // SAFETY: `enter` makes only system calls.
            unsafe { command.pre_exec(enter) };
        }
    }

    fn check(result: libc::c_int) -> io::Result<libc::c_int> {
        if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
    }

    /// The file is closed at exec.
    fn write_setting(path: &CStr, value: &str) -> io::Result<()> {
        // SAFETY: both pointers are to live data of the given lengths.
        let written = unsafe {
            let file = check(libc::open(path.as_ptr(), libc::O_WRONLY | libc::O_CLOEXEC))?;
            libc::write(file, value.as_ptr().cast(), value.len())
        };
        if written < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
    }

    fn bring_loopback_up() -> io::Result<()> {
        // SAFETY: all zeros is a valid `ifreq`, and it outlives the call that reads it.
        unsafe {
            let socket = check(libc::socket(libc::AF_INET, libc::SOCK_DGRAM | libc::SOCK_CLOEXEC, 0))?;
            let mut request: libc::ifreq = std::mem::zeroed();
            request.ifr_name[..2].copy_from_slice(&[b'l' as libc::c_char, b'o' as libc::c_char]);
            request.ifr_ifru.ifru_flags = libc::IFF_UP as libc::c_short;
            check(libc::ioctl(socket, libc::SIOCSIFFLAGS as _, &request))?;
        }
        Ok(())
    }
}
