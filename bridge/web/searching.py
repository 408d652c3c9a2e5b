from bridge.web.site import Query, Site


def show_search(site: Site, query: Query): ...
