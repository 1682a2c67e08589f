# A compute element: publishes the queues of a batch system in GLUE 2, GLUE 1.3 and MDS-2.
#   infosys check -c ce.yaml && infosys serve -c ce.yaml
# docs/configuration.md lists every key of the node, and batch.yaml every key of the section `batch`.

# The address that site-urls.conf expects. The default, 127.0.0.1:2135, is not reachable from other hosts.
listen: 0.0.0.0:2170

batch:
  # slurm, htcondor, gridengine, torque, openpbs or lsf. This is the only required key.
  system: slurm
  # The site's name in GOCDB.
  site: EXAMPLE-SITE
  # The service that accepts grid jobs on this host: arc, htcondor-ce, cream or gram.
  endpoints:
    - kind: arc
  # Each VO with the local groups or users that run its jobs.
  vos:
    atlas: [atlas*]
    dteam: [dteam]

# A site BDII can list this node as ldap://HOST:2170/mds-vo-name=resource,o=grid.
# Alternatively the node registers with a GIIS, or with a site whose `policy` admits it:
# register:
#   - giis: ldap://bdii.example.org:2170/Mds-Vo-name=EXAMPLE-SITE,o=grid
