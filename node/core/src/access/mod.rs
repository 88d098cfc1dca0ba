//! Who may do what: users and their grants, and the access lists of nodes.

mod acl;
mod rights;
mod users;

pub use acl::Acl;
pub use rights::Rights;
pub(crate) use users::Actor;
pub use users::{FIRST_ADMIN, MEMBER_NAME, User, Users, check_user_name};
