EAPI=8

inherit acct-group

DESCRIPTION="Group for ringlogd's unprivileged processes"
ACCT_GROUP_ID=-1
