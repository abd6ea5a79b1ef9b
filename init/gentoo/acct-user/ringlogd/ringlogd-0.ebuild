EAPI=8

inherit acct-user

DESCRIPTION="User for ringlogd's unprivileged processes"
ACCT_USER_ID=-1
ACCT_USER_GROUPS=( ringlogd )

acct-user_add_deps
