//! A macro for error types that carry only a message, because their callers never tell one case from another.

/// Defines an error type whose `Display` is the message that it was made with.
macro_rules! message_error {
    ($(#[$doc:meta])* $visibility:vis struct $name:ident;) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq)]
        $visibility struct $name {
            message: String,
        }

        impl $name {
            pub(crate) fn new(message: impl std::fmt::Display) -> Self {
                Self { message: message.to_string() }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(&self.message)
            }
        }

        impl std::error::Error for $name {}

        impl From<$name> for String {
            fn from(error: $name) -> String {
                error.message
            }
        }
    };
}

pub(crate) use message_error;
