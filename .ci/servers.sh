# shellcheck shell=sh
# What the scripts that start a throwaway database server share.

# _unpack_packages FOLDER PACKAGE: puts it, and what the machine lacks for it, in FOLDER/unpacked.
# Debian's packages are unpacked, not installed. That needs no root, and leaves no service.
_unpack_packages() (
    cd "$1" && mkdir -p apt/lists/partial apt/archives/partial || exit
    wanted=$2
    set -- -qq -o "Dir::State::Lists=$PWD/apt/lists" -o "Dir::Cache=$PWD/apt" \
        -o Debug::NoLocking=true -o "APT::Sandbox::User=$(id -un)"
    apt-get "$@" update || exit
    apt-get "$@" install --yes --download-only --no-install-recommends "$wanted" || exit
    for package in apt/archives/*.deb; do
        dpkg-deb --extract "$package" unpacked || exit
    done
    rm -r apt
)

_random_number() {
    od -An -N4 -tu4 /dev/urandom | tr -d ' '
}
