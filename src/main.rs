#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    ignore_the_hosts_nss_modules();
    svcops::internal::main()
}

/// To look a host or a user up, a static glibc loads the modules that `/etc/nsswitch.conf` names, such as `mdns4_minimal`.
/// Those were built for the host's glibc, and can crash this one. From glibc 2.34 on, `files` and `dns` need no module.
#[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
#[allow(unsafe_code)]
fn ignore_the_hosts_nss_modules() {
    use std::ffi::{c_char, c_int};

    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, sources: *const c_char) -> c_int;
    }
    for (database, sources) in [(c"hosts", c"files dns"), (c"passwd", c"files")] {
        // SAFETY: both arguments are static C strings, and no other thread has started yet.
        unsafe { __nss_configure_lookup(database.as_ptr(), sources.as_ptr()) };
    }
}
