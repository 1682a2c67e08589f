# A top BDII: pulls every site of a grid.
#   infosys serve -c top.yaml
# docs/configuration.md lists every key.

listen:
  - 0.0.0.0:2170
  - "[::]:2170"
# The web page, metrics and matchmaking.
http: 127.0.0.1:8135

top:
  # EGI's list of sites. The last good list stays in use while it cannot be fetched.
  gocdb:
    certification_status: Certified
  # Additional sites, as lines of "NAME ldap://HOST:2170/mds-vo-name=NAME,o=grid".
  # urls: top-urls.conf

pull:
  interval: 120
  timeout: 30
  # Four days: a site that fails on a Friday is still published, marked Unknown, on Monday.
  hold: 345600

# The site that runs this top, for its own service record.
service_site: EXAMPLE-SITE
