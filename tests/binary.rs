//! svcops itself, as a test target. Those share their dependencies, so a static copy for an image takes only a link.

include!("../src/main.rs");
