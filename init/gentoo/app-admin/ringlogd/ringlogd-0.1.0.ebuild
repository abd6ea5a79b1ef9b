EAPI=8

RUST_MIN_VER="1.95.0"
# The archive has the crates.
CRATES=""

inherit cargo

DESCRIPTION="Crash-proof, sandboxed syslog daemon"
HOMEPAGE="https://wiki.gentoo.org/wiki/No_homepage"
SRC_URI="${P}.tar.gz"

LICENSE="|| ( Apache-2.0 MIT )"
# Those of the crates.
LICENSE+=" Apache-2.0 BSD BSD-2 Boost-1.0 ISC MIT Unicode-3.0 ZLIB"
SLOT="0"
KEYWORDS="~amd64 ~arm64"
# The tests need root, namespaces and Debian's packages.
RESTRICT="fetch test"

RDEPEND="
	acct-group/adm
	acct-group/ringlogd
	acct-user/ringlogd
"

QA_FLAGS_IGNORED="usr/sbin/ringlogd usr/bin/ringlogctl usr/bin/ringlog-pipe"

pkg_nofetch() {
	einfo "Run init/build-source in ringlogd's source tree, and put ${P}.tar.gz into your DISTDIR."
}

src_compile() {
	cargo_src_compile -p ringlogd --bins --examples
}

src_install() {
	PREFIX=/usr DESTDIR="${ED}" init/install --init openrc --init systemd --config \
		--binaries "$(cargo_target_dir)" || die

	mv "${ED}"/usr/share/doc/{ringlogd,"${PF}"} || die
	sed -i "s|/usr/share/doc/ringlogd|/usr/share/doc/${PF}|g" "${ED}"/usr/share/man/man*/* || die
	# The pages link to each other by name.
	docompress -x "/usr/share/doc/${PF}"
	keepdir /etc/ringlogd/conf.d
}

pkg_postinst() {
	if [[ -z ${REPLACING_VERSIONS} ]]; then
		elog "Stop any other syslog daemon and remove its logrotate file. Then run"
		elog "  rc-update add ringlogd boot    or    systemctl enable ringlogd"
		elog "Install app-admin/logrotate to have the log files rotated."
	else
		elog "To move a running daemon to this version without a restart, run: ringlogctl upgrade"
	fi
}
