//! The memstore layer.
