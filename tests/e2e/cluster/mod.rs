//! Connecting to the API server, and bearing its faults.

mod api_server_trouble;
mod chaos;
mod connecting;
mod faults;
mod outages;
