//! The files in `init/`, under the real package manager, init systems and logrotate.

mod busybox;
mod deb;
mod image;
mod install_script;
mod machine;
mod recipes;
mod rpm;
mod services;
mod tarball;
