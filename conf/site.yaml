# A site BDII: pulls the site's resources, and publishes them with a description of the site.
#   infosys check -c site.yaml && infosys serve -c site.yaml
# docs/configuration.md lists every key.

listen: 0.0.0.0:2170

site:
  # As in GOCDB, and in the same letter case, which is significant in GLUE 2.
  name: EXAMPLE-SITE
  # Read again whenever it changes. A relative path is relative to this file.
  urls: site-urls.conf
  # Resources that match this filter may register themselves, and need no line in the list.
  # policy: (Mds-Service-hn=*.example.org)
  description: The grid site of Example University
  web: https://grid.example.org/
  place: Oslo
  country: Norway
  latitude: 59.94
  longitude: 10.72
  email: grid-admin@example.org
  security_email: grid-security@example.org
  support_email: grid-help@example.org
  other_info:
    - GRID=EGI
    - EGI_NGI=NGI_NDGF

pull:
  interval: 120
  # A resource that stops answering stays published for this long, with its states set to Unknown.
  hold: 3600
