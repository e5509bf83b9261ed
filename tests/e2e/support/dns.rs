//! A real DNS server on loopback for `clusterset.local`.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use hickory_server::{
    Server,
    proto::rr::{Name, RData, Record, rdata::SOA},
    store::in_memory::InMemoryZoneHandler,
    zone_handler::{AxfrPolicy, Catalog, ZoneType},
};
use tokio::net::UdpSocket;

/// Also how long a resolver may remember that a name does not exist.
const TTL: u32 = 30;

pub struct Dns {
    pub address: SocketAddr,
    zone: Arc<InMemoryZoneHandler>,
    _server: Server<Catalog>,
}

impl Dns {
    pub async fn start() -> Arc<Self> {
        let origin = Name::from_ascii("clusterset.local.").unwrap();
        let zone = Arc::new(InMemoryZoneHandler::empty(origin.clone(), ZoneType::Primary, AxfrPolicy::Deny));
        let soa = SOA::new(origin.clone(), origin.clone(), 1, 3600, 600, 86_400, TTL);
        zone.upsert(Record::from_rdata(origin.clone(), TTL, RData::SOA(soa)), 1).await;
        let mut catalog = Catalog::new();
        catalog.upsert(origin.into(), vec![zone.clone()]);

        let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        let (address, mut server) = (socket.local_addr().unwrap(), Server::new(catalog));
        server.register_socket(socket);
        Arc::new(Self { address, zone, _server: server })
    }

    pub async fn publish(&self, name: &str, ips: &[&str]) {
        for ip in ips {
            let data = RData::from(ip.parse::<IpAddr>().unwrap());
            assert!(
                self.zone.upsert(Record::from_rdata(Name::from_ascii(format!("{name}.")).unwrap(), TTL, data), 1).await
            );
        }
    }
}
