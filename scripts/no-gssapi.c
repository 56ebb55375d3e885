// Debian's libzmq.a refers to Kerberos, of which there is no static library. hotpin's
// sockets are PLAIN or CURVE, and a peer cannot choose another mechanism, so none of
// this is called. If it were, it would answer GSS_S_UNAVAILABLE.
#define UNAVAILABLE(name) unsigned name() { return 16u << 16; }

UNAVAILABLE(gss_accept_sec_context)
UNAVAILABLE(gss_acquire_cred)
UNAVAILABLE(gss_delete_sec_context)
UNAVAILABLE(gss_display_name)
UNAVAILABLE(gss_import_name)
UNAVAILABLE(gss_init_sec_context)
UNAVAILABLE(gss_release_buffer)
UNAVAILABLE(gss_release_cred)
UNAVAILABLE(gss_release_name)
UNAVAILABLE(gss_unwrap)
UNAVAILABLE(gss_wrap)

void *GSS_C_NT_HOSTBASED_SERVICE, *GSS_C_NT_USER_NAME;
