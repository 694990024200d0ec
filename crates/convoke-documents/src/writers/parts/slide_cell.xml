<a:tc>
  <a:txBody><a:bodyPr/><a:lstStyle/>{paragraph}</a:txBody>
  <a:tcPr anchor="ctr">
    <a:lnL w="0"><a:noFill/></a:lnL><a:lnR w="0"><a:noFill/></a:lnR><a:lnT w="0"><a:noFill/></a:lnT>
    <a:lnB w="9525"><a:solidFill><a:srgbClr val="CFD6DF"/></a:solidFill></a:lnB>
    <a:solidFill><a:schemeClr val="{fill}"/></a:solidFill>
  </a:tcPr>
</a:tc>
