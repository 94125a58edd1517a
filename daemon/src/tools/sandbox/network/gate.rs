//! One command's permission to use the network, and what became of its connections.

use std::{collections::BTreeMap, io, mem};

use parking_lot::Mutex;
use rustix::io::Errno;
use tokio::{
    net::TcpStream,
    sync::{Notify, watch},
};

use super::reach::{Destination, Reach};

/// A port scan would else fill the result.
const MAX_NOTES: usize = 4;

pub struct Gate {
    pub reach: Reach,
    consent: watch::Sender<Consent>,
    refusals: Notify,
    record: Mutex<Record>,
}

#[derive(Clone, PartialEq)]
enum Consent {
    Unasked,
    /// A connection to this destination waits.
    Wanted(String),
    Given,
    /// With the reason.
    Withheld(String),
}

pub enum Happening {
    /// The command waits until [`Gate::decide`] is called.
    Wants(String),
    Refused,
}

#[derive(Default)]
struct Record {
    has_refused: bool,
    /// About the first connection that had no consent, until it has been told.
    refusal: Option<String>,
    /// Why connections failed, by destination.
    failures: BTreeMap<String, String>,
    /// About the first attempt on a service of this machine.
    barred: Option<String>,
    /// For each port that was listened on, the host's, if that is another.
    moved: BTreeMap<u16, u16>,
}

impl Gate {
    pub fn new(reach: Reach, is_allowed: bool) -> Self {
        let consent = match is_allowed {
            true => Consent::Given,
            false => Consent::Unasked,
        };
        Self {
            reach,
            consent: watch::Sender::new(consent),
            refusals: Notify::new(),
            record: Mutex::default(),
        }
    }

    pub async fn next(&self) -> Happening {
        let mut consent = self.consent.subscribe();
        loop {
            if let Consent::Wanted(destination) = &*consent.borrow_and_update() {
                return Happening::Wants(destination.clone());
            }
            tokio::select! {
                _ = consent.changed() => {}
                () = self.refusals.notified() => return Happening::Refused,
            }
        }
    }

    /// The first decision stands, for the command and all that it leaves running.
    pub fn decide(&self, objection: Option<String>) {
        self.consent.send_modify(|consent| {
            if matches!(consent, Consent::Unasked | Consent::Wanted(_)) {
                *consent = objection.map_or(Consent::Given, Consent::Withheld);
            }
        });
    }

    /// Waits for the decision, if there is none yet.
    pub async fn admit(&self, destination: &Destination) -> bool {
        if self.reach.is_granted(destination) {
            return true;
        }
        self.consent.send_if_modified(|consent| {
            let is_first = *consent == Consent::Unasked;
            if is_first {
                *consent = Consent::Wanted(destination.to_string());
            }
            is_first
        });
        let mut consent = self.consent.subscribe();
        let decided = consent.wait_for(|it| !matches!(it, Consent::Wanted(_)));
        let Ok(Consent::Withheld(reason)) = decided.await.map(|it| it.clone()) else {
            return true;
        };
        let note = format!("The sandbox refused a connection to {destination}: {reason}");
        let mut record = self.record.lock();
        if !mem::replace(&mut record.has_refused, true) {
            record.refusal = Some(note);
        }
        self.refusals.notify_one();
        false
    }

    /// Connects from outside the sandbox to a destination that has been admitted.
    pub async fn open(&self, destination: &Destination) -> io::Result<TcpStream> {
        let opened = match self.reach.addresses(destination).await {
            Ok(addresses) if addresses.is_empty() => {
                self.barred(destination, || true);
                return Err(Errno::CONNREFUSED.into());
            }
            Ok(addresses) => TcpStream::connect(&*addresses).await,
            Err(error) => Err(error),
        };
        opened.inspect_err(|error| {
            let note = format!("Cannot reach {destination}: {error}");
            self.record.lock().add_failure(destination, note);
        })
    }

    /// Notes an attempt on this machine. `is_served` says whether something listens there.
    pub fn barred(&self, destination: &Destination, is_served: impl Fn() -> bool) {
        let mut record = self.record.lock();
        let is_known = record.failures.contains_key(&destination.to_string());
        if is_known || record.barred.is_some() || record.failures.len() == MAX_NOTES {
            return;
        }
        if destination.is_loopback() && !is_served() {
            let note = format!("Nothing listened on port {}", destination.port);
            return record.add_failure(destination, note);
        }
        let note =
            format!("The sandbox keeps {destination}, a service of the user's, out of reach");
        record.barred = Some(note);
    }

    pub fn listened(&self, port: u16, host_port: Option<u16>) {
        let mut record = self.record.lock();
        (record.failures).retain(|destination, _| !destination.ends_with(&format!(":{port}")));
        if let Some(host_port) = host_port.filter(|&it| it != port) {
            record.moved.insert(port, host_port);
        }
    }

    pub fn take_refusal(&self) -> Option<String> {
        self.record.lock().refusal.take()
    }

    /// About a service that the command tried, and could reach from outside the sandbox.
    pub fn barred_service(&self) -> Option<String> {
        self.record.lock().barred.clone()
    }

    /// What may explain that the command failed.
    pub fn failures(&self) -> Vec<String> {
        let record = self.record.lock();
        let mut notes = Vec::from_iter(
            record
                .barred
                .iter()
                .chain(record.failures.values())
                .cloned(),
        );
        notes.sort();
        notes.dedup();
        notes
    }

    pub fn take_moved_ports(&self) -> Vec<String> {
        let moved = mem::take(&mut self.record.lock().moved).into_iter();
        let note = |(port, host_port)| {
            format!(
                "Port {port} is taken outside the sandbox, so a browser reaches this server at \
                 localhost:{host_port}"
            )
        };
        moved.take(MAX_NOTES).map(note).collect()
    }
}

impl Record {
    fn add_failure(&mut self, destination: &Destination, note: String) {
        if self.failures.len() < MAX_NOTES {
            self.failures.insert(destination.to_string(), note);
        }
    }
}
