# Stand-ins for Gardener's definitions. Each has only the fields that twinat and the tests use.
apiVersion: v1
kind: List
items:
  - apiVersion: apiextensions.k8s.io/v1
    kind: CustomResourceDefinition
    metadata: {name: clusters.extensions.gardener.cloud}
    spec:
      group: extensions.gardener.cloud
      scope: Cluster
      names: {kind: Cluster, plural: clusters}
      versions:
        - name: v1alpha1
          served: true
          storage: true
          schema:
            openAPIV3Schema:
              type: object
              properties:
                spec: &any {type: object, x-kubernetes-preserve-unknown-fields: true}
  - apiVersion: apiextensions.k8s.io/v1
    kind: CustomResourceDefinition
    metadata: {name: extensions.extensions.gardener.cloud}
    spec:
      group: extensions.gardener.cloud
      scope: Namespaced
      names: {kind: Extension, plural: extensions}
      versions:
        - name: v1alpha1
          served: true
          storage: true
          subresources: {status: {}}
          schema:
            openAPIV3Schema:
              type: object
              properties:
                spec:
                  type: object
                  required: [type]
                  properties: {type: &text {type: string}, class: *text, providerConfig: *any}
                status:
                  type: object
                  properties:
                    observedGeneration: &number {type: integer}
                    providerStatus: *any
                    lastOperation:
                      type: object
                      required: [type, state, progress, description, lastUpdateTime]
                      properties:
                        {type: *text, state: *text, progress: *number, description: *text, lastUpdateTime: &time {type: string, format: date-time}}
                    lastError:
                      type: object
                      required: [description]
                      properties: {description: *text, codes: {type: array, items: *text}, lastUpdateTime: *time}
                    conditions:
                      type: array
                      items:
                        type: object
                        required: [type, status, reason, message, lastUpdateTime, lastTransitionTime]
                        properties:
                          {type: *text, status: *text, reason: *text, message: *text, lastUpdateTime: *time, lastTransitionTime: *time}
  - apiVersion: apiextensions.k8s.io/v1
    kind: CustomResourceDefinition
    metadata: {name: managedresources.resources.gardener.cloud}
    spec:
      group: resources.gardener.cloud
      scope: Namespaced
      names: {kind: ManagedResource, plural: managedresources}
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
                  required: [secretRefs]
                  properties:
                    secretRefs: {type: array, items: {type: object, properties: {name: *text}}}
                    keepObjects: {type: boolean}
                    injectLabels: {type: object, additionalProperties: *text}
