# init/build-source makes the archive. `--define "binaries DIR"` packages the programs in DIR in place of a build.
%global debug_package %{nil}

Name:           ringlogd
Version:        0.1.0
Release:        1%{?dist}
Summary:        Crash-proof, sandboxed syslog daemon
# The first is ringlogd's own, and the others are those of the crates in it.
License:        (MIT OR Apache-2.0) AND Apache-2.0 AND BSD-2-Clause AND BSD-3-Clause AND BSL-1.0 AND ISC AND MIT AND Unicode-3.0 AND Zlib
Source0:        %{name}-%{version}.tar.gz
ExclusiveArch:  x86_64 aarch64

BuildRequires:  cargo >= 1.95
BuildRequires:  gcc
Requires(pre):  shadow-utils
Recommends:     logrotate
Provides:       syslog
Provides:       group(ringlogd)
Provides:       user(ringlogd)

%description
ringlogd reads, parses and writes log messages in separate unprivileged
processes, joined by queues in shared memory that outlive any of them. It
reloads its config without losing a line.

This package also has ringlogctl, which inspects and controls the daemon, and
ringlog-pipe, which feeds a web server's log to a pool of handler programs.

%prep
%setup -q

%build
%if %{undefined binaries}
cargo build --frozen --release --target-dir target -p ringlogd --bins --examples
%endif

%install
PREFIX=%{_prefix} DESTDIR=%{buildroot} init/install --init systemd --config \
    --binaries "%{?binaries}%{!?binaries:target/release}"
strip %{buildroot}%{_prefix}/bin/* %{buildroot}%{_prefix}/sbin/*

%check
%{buildroot}%{_prefix}/sbin/ringlogd --check --config config/examples/container.ron

%pre
getent group ringlogd >/dev/null || groupadd --system ringlogd
getent passwd ringlogd >/dev/null ||
    useradd --system --gid ringlogd --no-create-home --home-dir /nonexistent --shell /sbin/nologin ringlogd

%post
[ ! -d /run/systemd/system ] || systemctl daemon-reload || :
if [ "$1" = 1 ]; then
    systemctl --no-reload preset ringlogd.service >/dev/null 2>&1 || :
elif %{_bindir}/ringlogctl status >/dev/null 2>&1; then
    # The old daemon goes on if the new one refuses the config. Status 5 says that only a restart can do it.
    %{_bindir}/ringlogctl upgrade || { [ $? = 5 ] && systemctl try-restart ringlogd.service; } ||
        echo "ringlogd: the upgrade failed; fix the cause above, then run: ringlogctl upgrade" >&2
fi

%preun
if [ "$1" = 0 ]; then
    systemctl --no-reload disable ringlogd.service >/dev/null 2>&1 || :
    [ ! -d /run/systemd/system ] || systemctl stop ringlogd.service || :
fi

%postun
[ ! -d /run/systemd/system ] || systemctl daemon-reload || :

%files
%config(noreplace) %{_sysconfdir}/default/ringlogd
%config(noreplace) %{_sysconfdir}/logrotate.d/ringlogd
%config(noreplace) %{_sysconfdir}/ringlogd/ringlogd.ron
%dir %{_sysconfdir}/ringlogd
%dir %{_sysconfdir}/ringlogd/conf.d
%{_prefix}/sbin/ringlogd
%{_bindir}/ringlogctl
%{_bindir}/ringlog-pipe
%{_prefix}/lib/systemd/system/ringlogd.service
%dir %{_prefix}/lib/systemd/journald.conf.d
%{_prefix}/lib/systemd/journald.conf.d/ringlogd.conf
%{_datadir}/bash-completion/completions/ringlog*
%{_datadir}/fish/vendor_completions.d/ringlog*
%{_datadir}/zsh/site-functions/_ringlog*
%{_datadir}/ringlogd
%{_mandir}/man[158]/ringlog*
%dir %{_datadir}/doc/ringlogd
%doc %{_datadir}/doc/ringlogd/*.*
%license %{_datadir}/doc/ringlogd/LICENSE-*
