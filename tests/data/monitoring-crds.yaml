# Stand-ins for the Prometheus Operator's definitions. Each allows only the fields that deploy/ uses, so a strict dry
# run refuses any other.
apiVersion: v1
kind: List
items:
  - apiVersion: apiextensions.k8s.io/v1
    kind: CustomResourceDefinition
    metadata: {name: podmonitors.monitoring.coreos.com}
    spec:
      group: monitoring.coreos.com
      scope: Namespaced
      names: {kind: PodMonitor, plural: podmonitors}
      versions:
        - name: v1
          served: true
          storage: true
          schema:
            openAPIV3Schema:
              type: object
              properties:
                spec:
                  type: object
                  required: [selector]
                  properties:
                    selector:
                      type: object
                      properties:
                        matchLabels: &map {type: object, additionalProperties: &text {type: string}}
                        matchExpressions:
                          type: array
                          items:
                            type: object
                            properties: {key: *text, operator: *text, values: {type: array, items: *text}}
                    podMetricsEndpoints:
                      type: array
                      items:
                        type: object
                        properties:
                          port: *text
                          interval: *text
                          relabelings: &relabelings
                            type: array
                            items:
                              type: object
                              properties:
                                action: {type: string, enum: [replace, keep]}
                                sourceLabels: &texts {type: array, items: *text}
                                separator: *text
                                regex: *text
                                targetLabel: *text
                                replacement: *text
  - apiVersion: apiextensions.k8s.io/v1
    kind: CustomResourceDefinition
    metadata: {name: prometheusrules.monitoring.coreos.com}
    spec:
      group: monitoring.coreos.com
      scope: Namespaced
      names: {kind: PrometheusRule, plural: prometheusrules}
      versions:
        - name: v1
          served: true
          storage: true
          schema:
            openAPIV3Schema:
              type: object
              properties:
                spec:
                  type: object
                  required: [groups]
                  properties:
                    groups:
                      type: array
                      items:
                        type: object
                        required: [name]
                        properties:
                          name: *text
                          rules:
                            type: array
                            items:
                              type: object
                              required: [expr]
                              properties: {alert: *text, expr: *text, for: *text, labels: *map, annotations: *map}
  - apiVersion: apiextensions.k8s.io/v1
    kind: CustomResourceDefinition
    metadata: {name: scrapeconfigs.monitoring.coreos.com}
    spec:
      group: monitoring.coreos.com
      scope: Namespaced
      names: {kind: ScrapeConfig, plural: scrapeconfigs}
      versions:
        - name: v1alpha1
          served: true
          storage: true
          schema:
            openAPIV3Schema:
              type: object
              properties:
                spec:
                  type: object
                  properties:
                    scheme: {type: string, enum: [HTTP, HTTPS]}
                    tlsConfig: &tls {type: object, properties: {insecureSkipVerify: {type: boolean}}}
                    authorization: &authorization
                      type: object
                      properties:
                        credentials: {type: object, properties: {name: *text, key: *text}}
                    relabelings: *relabelings
                    metricRelabelings: *relabelings
                    sampleLimit: {type: integer}
                    kubernetesSDConfigs:
                      type: array
                      items:
                        type: object
                        required: [role]
                        properties:
                          role: {type: string, enum: [Pod, Endpoints]}
                          apiServer: *text
                          tlsConfig: *tls
                          authorization: *authorization
                          namespaces: {type: object, properties: {names: *texts, ownNamespace: {type: boolean}}}
