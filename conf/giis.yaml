# A GIIS: an index of the GRISes and GIISes that register with it.
#   infosys serve -c giis.yaml
# docs/configuration.md lists every key.

listen: 0.0.0.0:2135

giis:
  # Served at Mds-Vo-name=site,o=grid. A list gives several GIISes on one port.
  - name: site
    # Who may register: LDAP filters on the registration. Without any, only this node may.
    policy:
      - (&(Mds-Service-hn=*.example.org)(Mds-Service-port=2135))

# A GIIS registers with a higher one like a GRIS, but with its own suffix.
register:
  - giis: ldap://top.example.org:2135/Mds-Vo-name=grid,o=grid
    suffix: Mds-Vo-name=site,o=grid
