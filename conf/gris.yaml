# A GRIS: publishes this host and its own providers, and registers with a GIIS.
#   infosys check -c gris.yaml && infosys serve -c gris.yaml
# docs/configuration.md lists every key.

# The default is 127.0.0.1:2135, which no GIIS on another host can reach.
listen: 0.0.0.0:2135

gris:
  # CPUs, memory, file systems, networks and the operating system are published unless this is false.
  host_providers: true
  contact: grid-admin@example.org
  providers:
    # Any program that prints LDIF. A relative path is relative to this file.
    - command: /usr/local/libexec/licences --server flex.example.org
      # It is run only for searches that touch this subtree, and may publish nowhere else.
      subtree: Mds-Software-deployment=licences,Mds-Vo-name=local,o=grid
      cachetime: 300
      timelimit: 10

register:
  - giis: ldap://giis.example.org:2135/Mds-Vo-name=site,o=grid
    # The registration expires after two periods without a message.
    regperiod: 120
    # How long the GIIS may answer from its cache.
    cachettl: 30
