"""The grid credentials of a node or a user: its own key pair, the trusted CAs, and the identification of peers."""

import os
from functools import partial
from pathlib import Path

from OpenSSL import SSL

from infosys.directory.caller import Caller
from infosys.errors import UserError, describe_error
from infosys.security.file_cache import FileCache
from infosys.security.gridmap import read_gridmap
from infosys.security.peer import get_peer_chain, log_rejection_once
from infosys.security.tls import (
    ClientTls,
    KeyPair,
    ServerTls,
    create_grid_context,
    read_key_pair,
)
from infosys.security.trust import CaFiles, TrustStore, read_ca_directory
from infosys.security.voms import VomsVerifier, read_voms_directory
from infosys.security.x509_names import format_slash_dn, normalize_subject


class Credentials:
    """Credentials that are read from files, and read again by `reload_files` when the files change."""

    def __init__(
        self,
        certificate_path: Path | None,
        key_path: Path | None,
        ca_directory: Path,
        voms_directory: Path | None = None,
        gridmap_path: Path | None = None,
    ) -> None:
        """Read all files, and raise UserError if one is unusable. `key_path` defaults to `certificate_path`."""
        if key_path and not certificate_path:
            raise UserError(f"{key_path}: a key needs its certificate; set tls.certificate")
        self._host_paths = (certificate_path, key_path or certificate_path) if certificate_path else None
        self._ca_directory = ca_directory
        self._voms_directory = voms_directory
        self._gridmap_path = gridmap_path
        self._file_cache = FileCache()
        self._ca_files = CaFiles({}, {}, {})
        self._trust_store = TrustStore(self._ca_files)
        self._host_key_pair: KeyPair | None = None
        self._proxy_key_pair: KeyPair | None = None
        self._voms_verifier: VomsVerifier | None = None
        self._accounts_by_subject: dict[str, str] = {}
        self._tls_contexts: dict[tuple[bool, KeyPair | None], SSL.Context] = {}
        self.reload_files()
        if not self._ca_files.certificates:
            raise UserError(
                f"{ca_directory}: no CA certificate named HASH.0; install the CAs, or run `openssl rehash` there"
            )

    def reload_files(self) -> None:
        """Apply all file changes. A file that is now invalid keeps its last valid content and raises UserError once."""
        self._reload_ca_files()
        self._reload_key_pairs()
        if self._voms_directory:
            signers = read_voms_directory(self._file_cache, self._voms_directory)
            self._voms_verifier = VomsVerifier(signers, self._trust_store)
        if self._gridmap_path:
            self._accounts_by_subject = self._file_cache.read(read_gridmap, self._gridmap_path) or {}
        self._file_cache.finish_reload()

    def _reload_ca_files(self) -> None:
        ca_files = read_ca_directory(self._file_cache, self._ca_directory)
        if ca_files != self._ca_files:
            self._ca_files = ca_files
            self._trust_store = TrustStore(ca_files)
            self._tls_contexts.clear()

    def _reload_key_pairs(self) -> None:
        previous_key_pairs = (self._host_key_pair, self._proxy_key_pair)
        if self._host_paths:
            self._host_key_pair = self._file_cache.read(read_key_pair, *self._host_paths)
        if self._proxy_key_pair:
            path = self._proxy_key_pair.path
            self._proxy_key_pair = self._file_cache.read(read_key_pair, path, path) or self._proxy_key_pair
        if (self._host_key_pair, self._proxy_key_pair) != previous_key_pairs:
            self._tls_contexts.clear()

    def get_crl_warnings(self, now: float) -> list[str]:
        """Return a warning for each CA whose CRL is missing, or has expired at the time `now`."""
        return self._trust_store.get_crl_warnings(now)

    def create_server_tls(self) -> ServerTls:
        """Return server-side TLS that accepts a client with no certificate, and rejects one with an invalid one."""
        if not self._host_key_pair:
            raise UserError("serving TLS needs the host's certificate and key; set tls.certificate and tls.key")
        return ServerTls(lambda: self._get_tls_context(self._host_key_pair, is_server=True))

    def create_client_tls(self, host: str, authenticate: bool) -> ClientTls:
        """Return client-side TLS that verifies that the server is `host`.

        If `authenticate` is set, the client presents the proxy in X509_USER_PROXY, or else the host certificate.
        """
        if not authenticate:
            return ClientTls(host, partial(self._get_tls_context, None, is_server=False))
        proxy_path = os.environ.get("X509_USER_PROXY")
        if proxy_path and not self._proxy_key_pair:
            try:
                self._proxy_key_pair = read_key_pair(Path(proxy_path), Path(proxy_path))
            except OSError as error:
                raise UserError(f"X509_USER_PROXY: {describe_error(error)}") from None
        if not self._client_key_pair:
            raise UserError("there is no credential to authenticate with; set X509_USER_PROXY or tls.certificate")
        self._client_key_pair.check_expiry()
        return ClientTls(host, lambda: self._get_tls_context(self._client_key_pair, is_server=False))

    @property
    def _client_key_pair(self) -> KeyPair | None:
        return self._proxy_key_pair or self._host_key_pair

    def _get_tls_context(self, key_pair: KeyPair | None, *, is_server: bool) -> SSL.Context:
        cache_key = (is_server, key_pair)
        if cache_key not in self._tls_contexts:
            self._tls_contexts[cache_key] = create_grid_context(self._trust_store, key_pair, accept_proxies=is_server)
        return self._tls_contexts[cache_key]

    def identify_caller(self, connection: SSL.Connection, *, local: bool, now: float) -> Caller:
        """Return the peer of `connection`, with the `local` flag, as verified at the time `now`.

        A credential can expire or be revoked while its connection is open. The peer is then anonymous.
        """
        anonymous = Caller(local=local)
        peer = get_peer_chain(connection)
        if not peer or any(proxy.not_valid_after_utc.timestamp() < now for proxy in peer.proxies):
            return anonymous
        subject = ""
        try:
            subject = format_slash_dn(peer.end_entity.subject)
            self._trust_store.verify_chain(peer.path_to_root, now)
        except ValueError as error:
            log_rejection_once("certificate", subject, str(error))
            return anonymous
        if not subject:
            return anonymous
        fqans = self._voms_verifier.get_verified_fqans(peer, now) if self._voms_verifier else ()
        account = self._accounts_by_subject.get(normalize_subject(subject))
        return Caller(subject=subject, fqans=fqans, account=account, local=local)
