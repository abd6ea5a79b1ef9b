//! The names of release 0.1 that have since changed.

impl crate::format::PathTemplate {
    #[deprecated = "use `base_dir`"]
    pub fn base_folder(&self) -> &std::path::Path {
        self.base_dir()
    }
}
