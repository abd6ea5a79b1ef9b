//! The files in `init/`, under the real package manager, init systems and logrotate.

mod deb;
mod install_script;
mod machine;
mod services;
