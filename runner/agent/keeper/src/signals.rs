//! The few calls about signals that the standard library lacks.

use std::ffi::c_int;

pub const SIGKILL: c_int = 9;
const SIGTERM: c_int = 15;
const SIGCHLD: c_int = if cfg!(target_os = "linux") { 17 } else { 20 };
const SIG_DFL: usize = 0;
const SIG_IGN: usize = 1;

unsafe extern "C" {
    safe fn kill(pid: c_int, signal: c_int) -> c_int;
    safe fn _exit(status: c_int) -> !;
    fn signal(signal: c_int, handler: usize) -> usize;
}

/// The kernel gives process 1 no default actions, and makes it the parent of every orphan.
pub fn act_as_init() {
    extern "C" fn exit(_: c_int) {
        _exit(0)
    }
    // SAFETY: the handler has the type that `signal` expects, and `_exit` may be called in one.
    unsafe {
        signal(SIGTERM, exit as extern "C" fn(c_int) as usize);
        signal(SIGCHLD, SIG_IGN);
    }
}

/// A child of [`act_as_init`] inherits that its children are reaped unseen.
pub fn await_children() {
    // SAFETY: no handler is installed.
    unsafe { signal(SIGCHLD, SIG_DFL) };
}

pub fn kill_group(leader: u32) {
    // To `kill`, the groups 0 and 1 mean far more.
    if let Ok(leader @ 2..) = c_int::try_from(leader) {
        kill(-leader, SIGKILL);
    }
}
